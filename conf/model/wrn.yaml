# A wide ResNet with GroupNorm; WRN-16-4 as it stands.
kind: wrn
depth: 16  # layers: 6n + 4
width: 4  # the widening factor
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*.bias']
suggests: {sgd_lr: 0.2, adam_lr: 0.002}  # these win over the dataset's
