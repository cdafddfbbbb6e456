"""The words for findings about images and their manifest."""
