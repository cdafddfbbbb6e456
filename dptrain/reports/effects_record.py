"""Each column's effect on a score, as effects.json holds it and the reports draw it.

It is a JSON object. `scores` has the titles of the scores shown, beside `scores_left_out` more, and
each list of scores below has one number for each title. `reference` has the reference row's scores, and
`from_rows` says whether rows were given. `columns` are in order of their `spread`, the largest change of a
score between two of a column's usual values:
  name, kind, unit   as the run read the column
  held_at            its value in the reference row, in words
  spread             None where the column's usual values are unknown
  noise              how much of the spread unused inputs would show by their noise alone, which is not ranked
  rough              whether the run saved so little of the column that the spread may be far too large
  lowest, highest    the values, in words, between which the score changes that much
  unnamed            whether the run saved no name for any of the column's categories
The first few also have what is drawn:
  missing            the scores where the value is missing
  curve              `values`, and `scores` for each; or else
  levels             [name, scores] pairs, with `left_out` more; and `others`, the [lowest, highest] scores
                     of the categories that are not among them
"""

from typing import Any

Effects = dict[str, Any]
