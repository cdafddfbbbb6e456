"""The words for findings about files, and how they were read."""
