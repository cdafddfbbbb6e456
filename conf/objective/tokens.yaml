# One class for each position or pixel, with the label -100 ignored: tagging and segmentation.
kind: tokens
class_weights: null  # a declared weight for each class, in the order of the class list
label_smoothing: 0.0  # the share of each label that is spread evenly over all the classes
class_axis: auto  # where the outputs have the classes: first (after the rows), last, or auto to go by the shapes
