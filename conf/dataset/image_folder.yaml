# Your own images, as FOLDER/CLASS/IMAGE. See docs/how-to/images-and-texts.md.
defaults:
  - override /model@_global_.model: cnn
  - override /optimizer@_global_.optimizer: adam

kind: image_folder
path: null  # the folder of class folders, or one that holds train/ and test/
user: null  # protect people: folder (CLASS/PERSON/IMAGE), prefix (PERSON_*.png), a regex with one group, or row (one image each)
test_path: null  # a folder of class folders with test images
test_share: null  # without test_path, the share of units held out as a test set; null is 0.2, and 0 is none
classes: null  # the classes, in the order of the outputs; null selects them from the folders' names, with noise
size: null  # a public number of units, used for the sample rate in place of a noised count
image_size: null  # images are resized to a square of this side; null is 32, or model=timm's input size
channels: 3  # 3 for colour, 1 for grey
memory_gb: 2  # resized images past this size are not kept in memory, but read again for each batch
suggests: {epochs: 20, batch_size: null, sgd_lr: 0.1, adam_lr: 0.002, calibration: true}  # defaults for other groups
