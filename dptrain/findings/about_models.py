"""Findings about models, and what was changed in them."""
