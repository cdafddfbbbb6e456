# Your own optimizer. See docs/python.md.
kind: custom
target: null  # FILE.py:NAME or package.module:NAME; NAME(parameters) returns an optimizer, or one and a scheduler
