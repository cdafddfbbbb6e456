# Linear layers with ReLU between them, on the flattened input.
kind: mlp
hidden: [128]  # the width of each hidden layer
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*.bias']
