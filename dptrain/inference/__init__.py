"""Using a finished model: to predict, evaluate, generate, explain and export.

trained.py is the place to start. Its `Trained` is what `dptrain.load` returns and what the commands call, and
it gives every finding to an observer, so that Python and the command say the same things. It reads rows
with given_data.py, or a few of a table's with few_rows.py. It runs the model with model_runner.py, gathers
predictions with scored_lines.py, and writes texts with texts.py.

Nothing here spends budget: what it makes from the weights and the saved encoding alone is post-processing.
"""
