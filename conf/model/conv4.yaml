# Four normalised convolutions, made for objective=meta. Its kernels are large: use Adam at a rate near 0.1.
kind: conv4
width: 16  # channels of each convolution
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['conv1.*']
