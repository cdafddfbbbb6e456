# Any number of labels a row, by binary cross-entropy.
kind: multilabel
class_weights: null  # a declared weight for the positives of each label
label_smoothing: 0.0  # how far each label is moved towards one half
