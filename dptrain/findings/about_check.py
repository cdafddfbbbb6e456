"""Findings about what the noise will leave of a run."""
