"""The checks of a model before training, and the choices of an engine and a chunk size."""
