"""Findings about rows: their labels, people and split, and images, arrays and items."""
