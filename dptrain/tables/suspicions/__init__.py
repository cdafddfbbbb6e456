"""What only a whole column shows to be misread. This is part of the owner's check, and changes no value.

Each suspicion is a function that takes a Suspect, and yields findings. It is listed below under the kind of
column that it looks at. Unlike a reading rule it may compare rows, since all that it can do is stop a run.
"""

from dptrain.formats.grid import CATEGORY, DATE, NUMBER
from dptrain.tables.suspicions import answers_among_quantities, far_codes, hidden_numbers, short_years

SUSPICIONS = {
    NUMBER: (far_codes.among_numbers, answers_among_quantities.yes_and_no),
    DATE: (far_codes.among_dates, short_years.far_in_the_future, short_years.infants_among_the_old),
    CATEGORY: (hidden_numbers.among_few_words, hidden_numbers.in_pairs),
}
