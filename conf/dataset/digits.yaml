# 1,797 handwritten digits of 8x8 pixels that come with scikit-learn; every fifth is a test image.
defaults:
  - override /model@_global_.model: linear

kind: digits
size: null  # a public number of units, used for the sample rate in place of the counted one
test_share: null  # for tuning: test on this share of the training rows, and leave the test set unseen
suggests: {epochs: 30, batch_size: 256, sgd_lr: 0.2, adam_lr: 0.03, scope: training}  # defaults for other groups; the data is public
