"""The parts of pin_release.py."""
