# One linear layer on fixed wavelet-scattering features, whitened without the data. Images of 8x8 to 96x96.
kind: scatter_linear
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train
suggests: {epochs: 20, batch_size: null, sgd_lr: 0.1, adam_lr: 0.003}  # these win over the dataset's
