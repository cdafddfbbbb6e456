"""From the cells of a grid to values, and from values to a model's inputs.

A cell passes through two steps:

    values.py     reads it as a number or a date, by the rules in rules/, or as a category
                  (category_names.py). spellings.py settles decimal commas and the order of day and month.
    features.py   scales, bins or one-hot encodes that value, as the column's Description says.

Both steps treat each row alone. The types, spellings and scales are given to them, and come from the settings
or from data/estimates/. So one row never changes another's inputs, which the sensitivity of a step relies on.

doubts.py, suspicions/, identifiers.py and material_loss.py do look at whole columns. They serve the owner's
check, and lead to findings alone. row_doubts.py and misfits.py decide which new rows get no score.
"""
