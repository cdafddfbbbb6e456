# A pre-trained image model from timm; needs the `timm` extra. See docs/how-to/images-and-texts.md.
kind: timm
name: resnet18.a1_in1k  # a name in timm, a repository on the Hugging Face hub, or a folder
tune: head  # what trains: head (features are computed once), bias, lora or all; the head always does
rank: null  # of the adapters under tune=lora; null is 8
image_size: null  # the side that images are resized to; null takes the one the model was trained on
batchnorm: auto  # auto keeps pre-trained statistics fixed; group replaces BatchNorm with GroupNorm
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*layer1.*']
suggests:  # defaults for train and optimizer, by what trains
  epochs: ${.${..tune}.epochs}  # from the line of model.tune below
  batch_size: null  # an eighth of the data, 1024 at most
  sgd_lr: ${.${..tune}.sgd_lr}  # likewise from below
  adam_lr: ${.${..tune}.adam_lr}  # likewise from below
  head: {epochs: 40, sgd_lr: 0.1, adam_lr: 0.005}  # steps on stored features are cheap
  bias: {epochs: 5, sgd_lr: 0.3, adam_lr: 0.009}  # docs/figures.md says how the rates were chosen
  lora: {epochs: 5, sgd_lr: 0.1, adam_lr: 0.006}  # likewise
  all: {epochs: 5, sgd_lr: 0.01, adam_lr: 0.0002}  # likewise
