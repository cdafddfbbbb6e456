# Predict each token from those before it, with dataset=text and model=hf_lm. See docs/language.md.
kind: causal_lm
