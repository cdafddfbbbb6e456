"""Findings about models, their engines and their noise."""
