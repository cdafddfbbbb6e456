"""The words for findings about models, their engines and their noise."""
