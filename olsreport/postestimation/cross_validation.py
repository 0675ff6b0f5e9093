"""Cross-validate the model of a binary target, with each cluster in a single fold, and score the predictions."""

import numpy as np

from olsreport.design.families.binomial import Binomial
from olsreport.estimation.estimator import fit_model
from olsreport.estimation.in_sample import InSampleFit
from olsreport.preprocessing.dataset import SEED
from olsreport.preprocessing.structure import ERROR_GROUP_KEY

FOLD_COUNT = 5
MIN_CLUSTERS = 2 * FOLD_COUNT


def cross_validate(fit: InSampleFit) -> np.ndarray:
    """Return each sample row's prediction by the model refitted without its fold. The terms are not selected again."""
    records, spec, outcome = fit.dataset.sample, fit.spec.drop_autocorrelation(), fit.outcome
    folds, predictions = _assign_folds(fit), np.empty(len(records))
    for fold in np.unique(folds):
        is_test = folds == fold
        model = fit_model(records[~is_test], spec, fit.linear_predictor) if np.ptp(outcome[~is_test]) else None
        predictions[is_test] = model.predict(records[is_test].values) if model else outcome[~is_test].mean()
    return predictions


def _assign_folds(fit: InSampleFit) -> np.ndarray:
    """Return each sample row's fold. Clusters, or else rows, are assigned round-robin by mean outcome, to stratify."""
    dataset, values = fit.dataset, fit.dataset.sample.values
    groupings = [dataset.observation_unit, dataset.structure.unit, *dataset.structure.groupings]
    keys = [*[ERROR_GROUP_KEY] * bool(dataset.roles.cluster), *(grouping.key for grouping in groupings if grouping)]
    candidates = (np.unique(values[key], return_inverse=True)[1] for key in keys)
    clusters = next((codes for codes in candidates if codes.max() + 1 >= MIN_CLUSTERS), np.arange(len(fit.outcome)))
    means = np.bincount(clusters, fit.outcome) / np.bincount(clusters)
    order = np.lexsort((np.random.default_rng(SEED).random(len(means)), means))
    return order.argsort()[clusters] % FOLD_COUNT


def compute_auc(outcome: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the probability that a positive row is predicted above a negative row, with ties counting half."""
    weights = np.ones(len(outcome)) if weights is None else weights
    ranks = np.unique(predictions, return_inverse=True)[1]
    positives, negatives = np.bincount(ranks, weights * outcome), np.bincount(ranks, weights * (1 - outcome))
    return float(positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum()))


def compute_log_loss(outcome: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None) -> float:
    deviances = Binomial().compute_unit_deviance(outcome, predictions.clip(1e-12, 1 - 1e-12))
    return float(np.average(deviances, weights=weights) / 2)
