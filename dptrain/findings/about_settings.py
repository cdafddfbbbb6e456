"""Findings about settings, sweeps and audits."""
