"""How a table's columns move a model's scores."""
