"""The stages that bring a run from its settings to its first step. ../job.py calls them in order."""
