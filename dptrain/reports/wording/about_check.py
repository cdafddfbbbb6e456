"""The words for findings about what the noise will leave of a run."""
