"""Everything but a training step that spends budget."""
