"""This module is now estimates.py."""  # MOVED

from dptrain.metrics.estimates import Estimates as Estimates  # MOVED
