"""Calibration constants that were fitted for particular model weights."""
