"""Metrics without noise. Their results may be saved only if the rows are public."""
