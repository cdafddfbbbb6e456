"""The words for findings about objectives: losses, targets and tasks."""
