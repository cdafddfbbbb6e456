# torchvision's ResNet-18 with GroupNorm, from random weights.
kind: resnet18
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*.bias']
suggests: {sgd_lr: 0.05, adam_lr: 0.001}  # these win over the dataset's
