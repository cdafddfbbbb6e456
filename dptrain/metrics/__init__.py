"""How well a model does: exactly, for rows that are public, and with noise, for those that are protected."""
