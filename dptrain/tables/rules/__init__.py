"""The reading rules: each recognises some cells of a column of numbers or dates, and says how sure it is.

values.py tries them in the order of RULES. Most look only at the cells that the earlier ones left unread,
and the others say that they reread. A cell that none recognises counts as missing in training, stops a run
if many do, and gets no score.

To add a rule, write a function and list it below. This one would read `1/2`:

    def fractions(column):
        places, cells = column.unread_matching(r"^\\d/[1-9]$")
        texts = cells.values.to_pylist()
        return Recognised(places, np.array([int(text[0]) / int(text[2]) for text in texts]))

    FRACTIONS = Rule("fractions", NUMBER, fractions, Certainty.LIKELY, "is a fraction", CellType.NUMBER)

A rule judges each cell alone, from its text, its column's name, the settings and the saved description. One
person could otherwise change how the others are read. What only a whole column shows is for ../suspicions/.
A rule that changes the value of a cell which was readable before needs a new `encoding.READING`.
"""

from dptrain.tables.rules import for_dates, for_missing, for_numbers

RULES = (
    for_numbers.NUMERALS,
    for_numbers.LIMITS,
    for_numbers.DURATIONS,
    for_numbers.YES_OR_NO,
    for_missing.USUAL_CODES,
    for_missing.DOUBTFUL_CODES,
    for_missing.WORDS_AMONG_NUMBERS,
    for_dates.DATES,
    for_dates.PAST_CENTURY,
    for_dates.DIGITS,
    for_dates.SERIALS,
    for_missing.WORDS_AMONG_DATES,
)

# A model that was trained under the first reading has learned what these cells were taken for then.
NOT_IN_FIRST_READING = (
    for_numbers.DURATIONS,
    for_missing.USUAL_CODES,
    for_missing.DOUBTFUL_CODES,
    for_dates.PAST_CENTURY,
)
