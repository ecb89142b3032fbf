"""The shell commands, one module per subject."""
