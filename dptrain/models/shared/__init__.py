"""What several model families, or all of them, are built from. Nothing here is a family."""
