"""What the readers of tables and of texts share.

A file passes through these types, in order:

    Records (record_files.py)   its grid of cells, with the columns that are inputs, labels and ids
    Split (surveyed.py)         the rows that are on each side, which is decided from the raw cells
    Sides (sides.py)            both sides, parsed as the survey's answers say
"""
