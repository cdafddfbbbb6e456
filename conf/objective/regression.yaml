# One or more numbers a row, by squared error.
kind: regression
calibration_share: null  # what recalibrating would cost alone, as a share of epsilon; 0 is none. See docs/concepts/calibration.md
