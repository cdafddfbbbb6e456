"""Tables: from a file to a grid of cells, and from cells to model inputs and labels."""
