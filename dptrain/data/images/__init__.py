"""What the readers of images share."""
