"""Findings about settings, sweeps, audits and the noise."""
