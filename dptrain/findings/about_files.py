"""Findings about files, and how they were read."""
