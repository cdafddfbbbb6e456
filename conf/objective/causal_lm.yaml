# Predict each token from those before it, with dataset=text and model=hf_lm. See docs/how-to/language-models.md.
kind: causal_lm
