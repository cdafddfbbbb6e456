"""All that is learned from the training rows before the first step.

The survey asks for the classes, a table's keys, types, spellings and units, and the lengths of a Dataset's
items. `Source.fit` then estimates scales, bins, common categories and a baseline hazard. Each function here
gets a Tally or a Statistics, which adds the noise and keeps to the budget. The readers only pass those along.
"""
