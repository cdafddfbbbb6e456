"""The words for findings about models, and what was changed in them."""
