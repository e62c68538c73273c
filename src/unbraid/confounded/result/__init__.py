"""What is read off a fitted network: its findings, its mechanisms and how well it fits."""
