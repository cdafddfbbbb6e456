"""What the families that start from published weights (timm, hf_text and hf_lm) are built from."""
