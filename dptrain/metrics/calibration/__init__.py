"""Recalibration: undoing the bias that clipping leaves in a model's outputs.

Clipping takes most from the rows that the model gets most wrong. So a classifier becomes too sure of itself
and neglects rare classes, and a regression follows the median. The order of the rows suffers far less. So
after the last step, a rising curve is fitted from each output to the mean label of the training rows. The
rows go to a Tally and nowhere else, under the rules in noised/__init__.py, and the plan charges for it.

probabilities.py, quantities.py and hazards.py fit a calibration. curves.py and folding.py apply one, and see
no real row on the way to a release.
"""
