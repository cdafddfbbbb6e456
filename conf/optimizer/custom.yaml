# Your own optimizer. See docs/how-to/own-model.md.
kind: custom
target: null  # FILE.py:NAME or package.module:NAME; NAME(parameters) returns an optimizer, or one and a scheduler
