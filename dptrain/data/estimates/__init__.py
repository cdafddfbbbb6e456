"""All that is learned from the training rows before the first step, such as classes and scales."""
