"""Comparisons on a study's own folds: the paper's experiments, and other models' features."""
