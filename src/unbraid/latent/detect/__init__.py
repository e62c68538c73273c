"""Where to look, and which contexts differ from the control."""
