# One linear layer on the flattened input.
kind: linear
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*.bias']
