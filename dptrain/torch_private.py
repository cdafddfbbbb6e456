"""Every call of a torch function that is not public."""
