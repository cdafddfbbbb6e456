"""The tokens of the tiny transformer in conftest.py."""

WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] a good the not very it was is of and".split()  # noqa: SIM905
