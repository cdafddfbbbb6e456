"""Reading the items of a user's Dataset, for readers/custom.py.

item_parts.py takes one item apart, and item_tensors.py turns its parts into named tensors. item_blocks.py
reads and checks a block of items, and scan.py does that for all of them before any budget is spent. The other
modules find the items' people, remove padding, and hold the owner's checks.
"""
