"""The time-to-conversion model. Each module uses only those listed after it.

fitting             `fit_model`: from a cohort and an encoder to a model. Start here
description         a model in words
explanation         how much of a forecast came from each source, and from where
recalibration       a finished model, fitted to another cohort
model               the model file, and its curve for a scan
card, provenance    what the file says of itself, and of its training scans
archive             each fold dates the ungraded eyes, and learns from them
cross_validation    fitting on every fold, and the out-of-fold predictions
folds               a study's cohort, split by patient
stacking            one fold's regression for each input, and their combination
head_training       one fold's head, on a frozen encoder or end to end
features            an encoder's features, computed once
teaching            what dated eyes add to one regression
baselines, inputs   what is read beside those features
covariates          what a visits table adds to a scan
calibration         what a fold's validation patients decide
heads               from features to p(t), and from p(t) to a score, group and flag
regression, ridge   survival regression on vectors, and its solver
likelihood          the outcomes, and the interval-censored likelihood
"""
