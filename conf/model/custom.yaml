# Your own nn.Module.
kind: custom
target: null  # FILE.py:NAME or package.module:NAME, called as NAME(input_shape, num_outputs)
batchnorm: auto  # group (replace by GroupNorm), freeze (eval mode), or auto: freeze if trained, or the first layer
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*.bias']
