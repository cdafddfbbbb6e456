"""The words for findings about settings, sweeps and audits."""
