# The time to an event, from a table's dataset.label (the event) and dataset.time. See docs/how-to/survival.md.
kind: survival
times: null  # the times by which the risk is predicted, such as [365,1825]; null takes three round ones
event: null  # the value, or values, of dataset.label that mean the event; null reads 0/1, yes/no and true/false
calibration_share: null  # what recalibrating would cost alone, as a share of epsilon; 0 is none. See docs/concepts/calibration.md
