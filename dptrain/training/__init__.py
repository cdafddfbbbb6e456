"""Assembling a job from its settings, and the loop that runs it. job.py is the place to start."""
