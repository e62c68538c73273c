"""What a fitted likelihood says: the equations, how well they fit, and what is identified."""
