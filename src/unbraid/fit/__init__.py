"""The public fits: their arguments, and the names, notes and refits around an estimate."""
