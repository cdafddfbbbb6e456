"""Everything that the guarantee rests on. It imports nothing else of dptrain but its errors.

docs/privacy.md gives the order in which to read it.
"""
