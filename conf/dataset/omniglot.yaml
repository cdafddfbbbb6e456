# Omniglot (Lake et al. 2015): 20 drawings of each character, at 28x28 pixels. Tests use unseen alphabets.
defaults:
  - override /model@_global_.model: conv4
  - override /objective@_global_.objective: meta
  - override /optimizer@_global_.optimizer: adam

kind: omniglot
path: null  # a folder with the authors' zips, full or minimal, unpacked or not; null tries the cache, then a download
size: null  # a public number of units, used for the sample rate in place of the counted one
suggests: {epochs: 30, batch_size: null, sgd_lr: 10.0, adam_lr: 0.15, scope: training}  # defaults for other groups; the data is public
