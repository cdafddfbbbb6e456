# CIFAR-100: 50,000 colour images of 32x32 pixels in 100 classes, and 10,000 for testing.
defaults:
  - override /model@_global_.model: cnn

kind: cifar100
path: null  # a folder with the published files; null tries the cache, then a download
size: null  # a public number of units, used for the sample rate in place of the counted one
test_share: null  # for tuning: test on this share of the training rows, and leave the test set unseen
suggests: {epochs: 30, batch_size: 1024, sgd_lr: 0.1, adam_lr: 0.002, scope: training}  # defaults for other groups; the data is public
