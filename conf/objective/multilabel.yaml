# Any number of labels a row, by binary cross-entropy.
kind: multilabel
class_weights: null  # a declared weight for the positives of each label
label_smoothing: 0.0  # how far each label is moved towards one half
calibration_share: null  # what recalibrating would cost alone, as a share of epsilon; 0 is none. See docs/concepts/calibration.md
