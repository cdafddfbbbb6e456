# A tanh network: two convolutions for grey images of about 28x28, six for all others.
kind: cnn
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*.bias']
