"""The words for findings about engines, and about units that fail in a step."""
