"""The words for findings about rows: their labels, people and split, and images, arrays and items."""
