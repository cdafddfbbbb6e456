"""Findings about engines, and about units that fail in a step."""
