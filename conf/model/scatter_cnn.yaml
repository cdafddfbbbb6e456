# Two tanh convolutions on fixed wavelet-scattering features. Images of 8x8 or more.
kind: scatter_cnn
width: 64  # filters in each convolution
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*.bias']
suggests: {epochs: 15, batch_size: null, sgd_lr: 0.1, adam_lr: 0.004}  # these win over the dataset's
