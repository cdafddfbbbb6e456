# Your own table: CSV, TSV, xlsx, Parquet, JSON Lines, Stata, SPSS or SAS. See docs/how-to/tables.md.
# A column is given by its name, or by its position from 0 (-1 is the last).
defaults:
  - override /model@_global_.model: tabular
  - override /optimizer@_global_.optimizer: adam

kind: table
path: null  # the file, or a folder of Parquet parts; docs/reference/data-files.md has the formats
label: null  # the column to predict; several, as [a,b], for objective=multilabel or regression
time: null  # objective=survival: the column of times until the event, or until follow-up ended without it
start: null  # objective=survival: the column of times at which each row's follow-up begins, if not at 0
text: null  # columns of free text, which enter as their words; null finds them, and [] takes none
user: null  # the column that says whose row it is, which protects people; or row, if each row is a different person
drop: null  # columns to leave out, such as [name,record_id]
test_path: null  # a file of test rows
test_share: null  # without test_path, the share of units held out as a test set; null is 0.2, and 0 is none
groups: null  # columns by which the test metrics are given too: [sex,age], or with public names and edges: {sex:[f,m],age:[40,65]}
classes: null  # the classes, in the order of the outputs; null selects them from the labels, with noise
size: null  # a public number of units, used for the sample rate in place of a noised count
statistics_share: 0.35  # what undeclared scales and categories alone would cost, as a share of epsilon
bounds: null  # public ranges, which cost no budget: {age:[0,100],visit:[2020-01-01,2024-12-31]}
categories: null  # public lists of values, which cost no budget: {sex:[f,m]}
types: null  # public types, for columns too sparse to find theirs privately: {crp:number,seen:date,ward:category}
categorical: null  # columns whose numbers are codes, not quantities, such as [postcode]
bins: null  # each number also enters as one of this many ranges; null takes 0 to 12 by the number of units
missing: null  # words or codes for a missing value besides an empty cell, NA, -999 and the like: [-1,x], or by column: {age:[99]}
past: null  # columns of dates that cannot be in the future, which settles two-digit years; births are such already
skip_unlabelled: false  # leave out rows whose label is missing, however many there are
header: null  # whether the file has a row of column names; null finds out, or asks
separator: auto  # auto, comma, semicolon, tab, pipe, space, or a character such as ";"
multiline: false  # true lets a quoted cell hold lines that look like rows; false suspects a stray quote
encoding: null  # such as shift_jis; null reads UTF-8, UTF-16 and Windows-1252
sheet: null  # of an xlsx file: a sheet's name, a list of them, or all; null takes the first
decimal: auto  # auto, point or comma: which mark starts the decimals
day_first: null  # whether 01/02/2024 is in February; null finds out, or asks
suggests: {epochs: null, batch_size: null, sgd_lr: 0.5, adam_lr: 0.02, calibration: true}  # defaults for other groups
