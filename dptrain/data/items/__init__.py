"""Reading the items of a user's Dataset, for readers/custom.py.

item_tensors.py turns one item into named tensors, and scan.py does that for all of them before any budget is
spent. The other modules find the items' people, remove padding, and hold the owner's checks.
"""
