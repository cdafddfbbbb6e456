# A small vision transformer, from random weights.
kind: vit
patch: 4  # the side of a patch in pixels; it must divide the image
width: 256  # the size of a token
depth: 4  # blocks
heads: 4  # attention heads
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*.bias']
suggests: {sgd_lr: 0.05, adam_lr: 0.001}  # these win over the dataset's
