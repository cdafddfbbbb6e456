"""The words for findings about how a table's columns enter the model."""
