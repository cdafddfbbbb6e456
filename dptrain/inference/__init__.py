"""Using a finished model: to predict, generate, explain and export. trained.py is the place to start."""
