"""Findings about how a table's columns enter the model."""
