# For tables: a linear layer, plus a small ReLU network for the columns' interactions.
kind: tabular
interactions: null  # the network's hidden units; null takes 32 from 3,000 units up, and 0, for none, below
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*.bias']
suggests: {adam_lr: 0.04, schedule: linear, shrinkage: 0.005}  # these win over the dataset's
