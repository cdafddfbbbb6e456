# One class a row, or a probability for each class, by cross-entropy.
kind: classification
class_weights: null  # a declared weight for each class, in the order of the class list
label_smoothing: 0.0  # the share of each label that is spread evenly over all the classes
calibration_share: null  # what recalibrating would cost alone, as a share of epsilon; 0 is none. See docs/concepts/calibration.md
