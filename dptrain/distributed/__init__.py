"""Training in several processes: the ranks, and the shards of a model."""
