# Your own torch or Hugging Face Dataset, whose items are tensors, tuples or dicts. See docs/reference/python.md.
defaults:
  - override /model@_global_.model: mlp
  - override /optimizer@_global_.optimizer: adam

kind: custom
target: null  # FILE.py:NAME or package.module:NAME; NAME() returns a Dataset, or a (train, test) pair of them
label: null  # the key of a dict that holds the label; null takes `labels` or `label`
drop: null  # parts of an item to leave out, by key or position, such as [idx]
user: null  # a key of the items, or an attribute of the Dataset with one id an item; or row, if each item is a different person
pad: null  # parts to pad, each with its value: {input_ids:0,labels:-100}. null runs each length apart, unpadded
lengths: null  # a padded part takes the next of these lengths; null is 8, 12, 16, 24, ... 1024, then its multiples
test_share: null  # without a test Dataset, the share of units held out; null is 0.2, and 0 is none
classes: null  # the names of the labels 0, 1, ...; null selects them from the Dataset's `classes` or its labels, with noise
size: null  # a public number of units, used for the sample rate in place of a noised count
memory_gb: 2  # inputs past this size are not kept in memory, but fetched again for each batch
workers: null  # processes that read items ahead; null starts up to 8 on Linux once reading proves slow, and 0 none
suggests: {epochs: 20, batch_size: null, sgd_lr: 0.2, adam_lr: 0.005}  # defaults for train and optimizer
