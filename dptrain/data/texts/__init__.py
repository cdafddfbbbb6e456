"""From texts to a model's inputs: hashed n-grams, a classifier's token ids, or a language model's sequences.

Each text is encoded alone, by a hash or by a published tokenizer. Nothing is learned from the texts, neither
a vocabulary nor a length, so no budget is spent here.
"""
