"""What every layer may use: errors, names, progress, atomic files and plain text."""
