"""Recalibration: undoing the bias that clipping leaves in a model's outputs.

Clipping takes most from the rows that the model gets most wrong. So a classifier becomes too sure of itself
and neglects rare classes, and a regression follows the median. The order of the rows suffers far less. So
after the last step, a rising curve is fitted from each output to the mean label of the training rows. The
rows go to a Tally and nowhere else, under the rules in noised/__init__.py, and the plan charges for it.

probabilities.py, quantities.py and hazards.py fit a calibration. curves.py and folding.py apply one, and see
no real row on the way to a release.

This fit would shift each output by the mean of its errors, within one scale of the target:

    import numpy as np

    from dptrain.metrics.calibration.curves import straight

    def fit_shifts(outputs, targets, tally):  # both are [rows, outputs]
        errors = (targets - outputs).clip(-1, 1)
        vectors = np.column_stack([np.ones(len(errors)), errors])  # the ones count the units
        sums, _ = tally.sums(vectors / np.sqrt(vectors.shape[1]))  # no vector has a norm above 1
        return straight(1.0, sums[1:] / max(sums[0], 1.0))

For several releases, give each a share of the budget, as in `tally.part(0.5).sums(vectors)`.
"""
