"""Findings about objectives: losses, targets and tasks."""
