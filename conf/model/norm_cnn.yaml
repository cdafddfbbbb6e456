# Two convolutions with GroupNorm, and a linear layer. As cheap as the small cnn, and more accurate.
kind: norm_cnn
width: 32  # maps of the second convolution
grid: 8  # they are max-pooled to at most this many positions a side; fewer ignore more of a shift
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*.bias']
