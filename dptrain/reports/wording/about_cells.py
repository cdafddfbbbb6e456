"""The words for findings about the cells and columns of a table or a text file."""
