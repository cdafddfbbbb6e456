# The time to an event, from a table's dataset.label (the event) and dataset.time. See docs/how-to/survival.md.
kind: survival
times: null  # the times by which the risk is predicted, such as [365,1825]; null takes three round ones
event: null  # the value, or values, of dataset.label that mean the event; null reads 0/1, yes/no and alive/dead
competing: null  # the values that mean another event, which rules that one out; null finds them, and [] takes none
censored: null  # the values that mean that follow-up ended without an event, besides 0, no, alive and the like
rows: auto  # what one person's rows are: periods, lengths, visits or separate; auto finds out, or asks
since: auto  # times count from zero, or from each person's entry at dataset.start; auto takes entry for dates only
calibration_share: null  # what recalibrating would cost alone, as a share of epsilon; 0 is none. See docs/concepts/calibration.md
