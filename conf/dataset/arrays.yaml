# NumPy arrays in one .npz file: x_train, y_train, x_test and y_test, or MedMNIST's names.
defaults:
  - override /model@_global_.model: mlp
  - override /optimizer@_global_.optimizer: adam

kind: arrays
path: null  # the .npz file
test_path: null  # another .npz with the test rows, as x_test and y_test, or x and y
user: null  # the array with one id a training row, which protects people; or row, if each row is a different person
classes: null  # the public class list; null selects them from the labels, with noise
test_share: null  # test on this share of the training units; null is 0.2 where the file has no test rows
size: null  # a public number of units, used for the sample rate in place of a noised count
memory_gb: 2  # a file whose arrays take more than this, once unpacked, is refused
suggests: {epochs: 20, batch_size: null, sgd_lr: 0.2, adam_lr: 0.01}  # defaults for train and optimizer
