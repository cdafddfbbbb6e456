"""The words for findings about the use of a finished model."""
