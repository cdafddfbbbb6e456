"""From texts to tokens or to hashed n-grams."""
