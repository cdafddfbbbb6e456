"""Findings about images and their manifest."""
