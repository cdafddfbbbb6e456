"""Findings about the use of a finished model."""
