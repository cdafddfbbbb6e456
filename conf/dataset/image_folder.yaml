# Your own images, as FOLDER/CLASS/IMAGE or listed in a manifest. See docs/how-to/images-and-texts.md.
defaults:
  - override /model@_global_.model: cnn
  - override /optimizer@_global_.optimizer: adam

kind: image_folder
path: null  # the folder of class folders, one that holds train/ and test/ or a metadata.csv, or a manifest
user: null  # protect people: a manifest's column, PatientID (the default for DICOM), folder (CLASS/PERSON/IMAGE), prefix (PERSON_*.png), a regex with one group, or row (one image each)
image: null  # the manifest's column of files; null takes file_name, file, path, image or the like
label: null  # the manifest's column to predict, or several as [a,b], or folder for class folders; null takes label, class, target or the only other one
test_path: null  # a folder or a manifest of test images
test_share: null  # without test_path, the share of units held out as a test set; null is 0.2, and 0 is none
groups: null  # a manifest's columns by which the test metrics are given too: [sex,age], or with public names and edges: {sex:[f,m],age:[40,65]}
classes: null  # the classes, in the order of the outputs; null selects them from the labels, with noise
size: null  # a public number of units, used for the sample rate in place of a noised count
image_size: null  # images are resized to a square of this side; null is 32, or model=timm's input size
channels: 3  # 3 for colour, 1 for grey
window: null  # for scans of more than 8 bits: the values for black and white, as [-160,240]; each (a scan's own range); full (its format's); null takes DICOM's tags, or else estimates one
statistics_share: 0.3  # what an undeclared window or range of a quantity alone would cost, as a share of epsilon
bounds: null  # objective=regression: the public range of each label, which costs no budget: {age:[0,100]}
memory_gb: 2  # resized images past this size are not kept in memory, but read again for each batch
workers: null  # processes that read such images ahead; null starts up to 8 on Linux once reading proves slow, and 0 none
skip_unlabelled: false  # leave out images that have no label or no row in the manifest, however many there are
missing: null  # words or codes for a missing label or id in the manifest, besides an empty cell, NA and the like
header: null  # these say how the manifest is read, as for dataset=table
separator: auto
multiline: false
encoding: null
sheet: null
decimal: auto
day_first: null
suggests: {epochs: 20, batch_size: null, sgd_lr: 0.1, adam_lr: 0.002, calibration: true}  # defaults for other groups
