"""From files to a grid of text cells, with one module for each format. opening.py chooses among them."""
