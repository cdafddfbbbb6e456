"""The run folder: its files and checkpoints, what it is committed to, and opening it once it is finished.

folder.py names the files. migrate.py alone knows how earlier releases wrote them.
"""
