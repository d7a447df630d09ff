"""Statistics on tables of predictions. `evaluate.evaluate` computes them all.

The estimators in `discrimination`, `calibration` and `censoring` take arrays. The other modules
apply them to a table of scans, and each makes one part of the results.
"""
