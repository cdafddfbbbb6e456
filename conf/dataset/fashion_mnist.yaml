# Fashion-MNIST: 60,000 articles of clothing at 28x28 pixels, and 10,000 for testing.
defaults:
  - override /model@_global_.model: cnn

kind: fashion_mnist
path: null  # a folder with the published files; null tries the cache, Debian's package, then a download
size: null  # a public number of units, used for the sample rate in place of the counted one
test_share: null  # for tuning: test on this share of the training rows, and leave the test set unseen
suggests: {epochs: 15, batch_size: 1024, sgd_lr: 0.3, adam_lr: 0.005, scope: training}  # defaults for other groups; the data is public
