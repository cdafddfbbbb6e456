# Your own loss. See docs/how-to/own-model.md.
kind: custom
target: null  # FILE.py:NAME or package.module:NAME, called as NAME(model, batch); it returns one loss a row
like: null  # an objective, such as classification, that reads the labels and gives the metrics and predictions
