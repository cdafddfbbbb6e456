"""The words for findings about settings, sweeps, audits and the noise."""
