# `python -m` finds the code in the stage's own folder first, so a queued experiment runs its own.
stages:
  simulate:
    cmd: python -m amdprog simulate
    deps:
      - amdprog/stages/simulate.py
      - amdprog/scans/write.py
      - amdprog/simulation
    params: [amdprog_version, seed, simulate, outcome]
    outs: [data/simulated]

  preprocess:
    cmd: python -m amdprog preprocess
    deps:
      - ${data.visits}
      - ${data.scans}
      - exclusions.txt
      - amdprog/stages/preprocess.py
      - amdprog/scans
      - amdprog/retina
      - amdprog/cohort
      - amdprog/preprocessing
    params: [amdprog_version, data.covariates, table, outcome.event, split.test_from, crop, preprocess]
    outs: [data/prepared]
    metrics:
      - reports/preprocess.json: {cache: false}

  register:
    cmd: python -m amdprog register
    deps:
      - data/prepared
      - amdprog/stages/register.py
      - amdprog/scans
      - amdprog/retina
      - amdprog/cohort
      - amdprog/preprocessing
      - amdprog/reporting/base.html
      - amdprog/reporting/panels.html
      - amdprog/reporting/panels.py
      - amdprog/reporting/quality.html
      - amdprog/reporting/quality.py
      - amdprog/reporting/viewer
      - amdprog/reporting/wording.py
    params:
      - amdprog_version
      - seed
      - split.min_pretrain_patients
      - split.set_aside
      - split.pretrain_validation
      - split.pretrain_test
      - split.by
      - split.test_from
      - crop
      - pretrain.from
    outs: [data/registered, reports/quality.html]
    metrics:
      - reports/register.json: {cache: false}

  # A table of visits stands for its crops, which it names by their digests.
  pretrain:
    cmd: python -m amdprog pretrain
    deps:
      - data/registered/visits.csv
      - amdprog/stages/pretrain.py
      - amdprog/networks
      - amdprog/training
      - amdprog/pretraining
    params: [amdprog_version, seed, crop, network, augment, pretrain]
    outs:
      - models/pretrained.safetensors
      - reports/pretrain
    metrics:
      - reports/pretrain.json: {cache: false}

  train-ttc:
    cmd: python -m amdprog train-ttc
    deps:
      - data/prepared/visits.csv
      - data/registered/cohort.csv
      - models/pretrained.safetensors
      - amdprog/stages/train_ttc.py
      - amdprog/retina/dating.py
      - amdprog/cohort
      - amdprog/evaluation
      - amdprog/networks
      - amdprog/training
      - amdprog/pretraining
      - amdprog/conversion
    params:
      [amdprog_version, seed, data.covariates, outcome, split, crop, network, augment, ttc, groups,
       pretrain.from, evaluate.resamples]
    outs: [models/model.safetensors, data/predictions]

  evaluate:
    cmd: python -m amdprog evaluate
    deps:
      - data/prepared/visits.csv
      - data/predictions
      - data/simulated/truth/oracle.csv
      - reports/pretrain
      - reports/pretrain.json
      - amdprog/stages/evaluate.py
      - amdprog/evaluation
      - amdprog/reporting
    params: [amdprog_version, seed, outcome, evaluate]
    outs:
      - reports/index.html
      - reports/methods.md
      - reports/figures
      - reports/metrics.json: {cache: false}
      - reports/tables: {cache: false}
    metrics:
      - reports/summary.json: {cache: false}

  train-forecast:
    cmd: python -m amdprog train-forecast
    deps:
      - data/registered/cohort.csv
      - data/registered/visits.csv
      - amdprog/stages/train_forecast.py
      - amdprog/conversion/covariates.py
      - amdprog/scans
      - amdprog/retina
      - amdprog/preprocessing
      - amdprog/networks
      - amdprog/training
      - amdprog/next_visit
    params: [amdprog_version, seed, crop, forecast]
    outs: [models/forecast.safetensors]

  evaluate-forecast:
    cmd: python -m amdprog evaluate-forecast
    deps:
      - data/prepared/visits.csv
      - data/registered/cohort.csv
      - data/registered/visits.csv
      - models/forecast.safetensors
      - models/pretrained.safetensors
      - amdprog/stages/evaluate_forecast.py
      - amdprog/retina
      - amdprog/preprocessing
      - amdprog/evaluation
      - amdprog/networks
      - amdprog/pretraining
      - amdprog/reporting
      - amdprog/next_visit
    params: [amdprog_version, seed, crop, forecast.graded_patients, evaluate.resamples]
    outs:
      - data/forecasts
      - reports/forecast.json
      - reports/next-visit.html

plots:
  - Pretraining loss:
      x: step
      y:
        reports/pretrain/plots/metrics/train/loss.tsv: loss
        reports/pretrain/plots/metrics/validation/loss.tsv: loss
  - Morphing error over that of no change:
      x: step
      y:
        reports/pretrain/plots/metrics/validation/morph_ratio.tsv: morph_ratio
  - ROC, 12-month forecast:
      x: false_positive_rate
      y:
        reports/tables/roc.csv: [model_12m, untrained_12m, measurements_12m]
      y_label: sensitivity
  - Kaplan-Meier by risk group:
      x: month
      y:
        reports/tables/kaplan_meier.csv: [low, moderate, high]
      y_label: share not converted
  - Calibration:
      template: scatter
      x: predicted
      y:
        reports/tables/calibration.csv: observed
  - Decision curve, 12-month forecast:
      x: threshold
      y:
        reports/tables/decision.csv: [model_12m, all_12m]
      y_label: net benefit
