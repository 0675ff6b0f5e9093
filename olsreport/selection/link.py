"""Select between the identity and the log link, and the features that enter as logs under the log link."""

from dataclasses import replace

import numpy as np

from olsreport.design.families.poisson import QuasiPoisson
from olsreport.design.terms.base import LinearTerm, Term
from olsreport.design.terms.curves import MIN_LOG_RANGE_RATIO, Log
from olsreport.estimation.in_sample import InSampleFit, fit_in_sample
from olsreport.estimation.influence import flag_rows
from olsreport.preprocessing.semantics import is_calendar_column, is_rating

TIE_TOLERANCE = 0.03  # in the log of the leave-one-out deviance
MIN_BOX_COX_GAIN = 6  # twice the log likelihood ratio that breaks a tie
MAX_LOGGED_FEATURES, MAX_DISCRETE_VALUES = 30, 10
MIN_TOGGLE_GAIN = 4  # twice the log likelihood ratio that keeps one feature linear while the others are logged


def is_log_link_eligible(model: InSampleFit) -> bool:
    column = model.spec.response.column
    low, high = model.dataset.row_selection.value_ranges[column.index]
    return (
        model.spec.family.is_linear
        and not model.spec.denominator
        and 0 <= MIN_LOG_RANGE_RATIO * low < high
        and not is_rating(column)
    )


def fit_screening_model(model: InSampleFit) -> InSampleFit | None:
    """Return the model on which the log link's terms are screened, with the features that fit better as logs.

    For a positive target that is least squares on its log, which is faster and less heteroskedastic.
    """
    dataset, response = model.dataset, model.spec.response
    spec = replace(model.spec, response=replace(response, transform="log"))
    if dataset.row_selection.value_ranges[response.column.index][0] == 0:
        spec = replace(model.spec, family=QuasiPoisson())
        if not (poisson_fit := fit_in_sample(dataset, spec)) or poisson_fit.is_penalized:
            return None  # some group has only zeros
    linear_terms = [term for term in spec.terms if isinstance(term, LinearTerm) and _is_log_eligible(model, term)][
        :MAX_LOGGED_FEATURES
    ]
    log_terms: dict[Term, Term] = {linear_term: Log(linear_term.column) for linear_term in linear_terms}
    combined_fit = fit_in_sample(dataset, spec.add_terms(*log_terms.values())) if linear_terms else None
    if not combined_fit:
        return fit_in_sample(dataset, spec)
    scatter, indices_by_term = combined_fit.solution.scatter, combined_fit.design.indices_by_term
    norms = np.sqrt(np.diag(scatter)).clip(min=1e-300)
    scatter = scatter / norms / norms[:, None] + 1e-12 * np.eye(len(norms))
    candidate_indices = np.array(
        [*(index for term in [*linear_terms, *log_terms.values()] for index in indices_by_term[term]), len(norms) - 1]
    )
    control_indices = np.setdiff1d(np.arange(1, len(norms)), candidate_indices)
    cross_products = scatter[np.ix_(control_indices, candidate_indices)]
    scatter = scatter[np.ix_(candidate_indices, candidate_indices)] - cross_products.T @ np.linalg.solve(
        scatter[np.ix_(control_indices, control_indices)], cross_products
    )

    def compute_deviance(is_logged: np.ndarray) -> float:
        column_indices = np.arange(len(linear_terms)) + len(linear_terms) * is_logged
        explained = scatter[-1, column_indices] @ np.linalg.solve(
            scatter[np.ix_(column_indices, column_indices)] + 1e-10 * np.eye(len(column_indices)),
            scatter[column_indices, -1],
        )
        return combined_fit.solution.df * float(np.log(max(scatter[-1, -1] - explained, 1e-300)))

    is_logged = np.ones(len(linear_terms), bool)
    for toggle_mask in np.eye(len(linear_terms), dtype=bool):
        is_logged ^= toggle_mask & (
            compute_deviance(is_logged ^ toggle_mask) < compute_deviance(is_logged) - MIN_TOGGLE_GAIN
        )
    if compute_deviance(is_logged) > compute_deviance(is_logged & False) - 2 * np.log(dataset.observation_count):
        return fit_in_sample(dataset, spec)
    replacements: dict[Term, Term] = {
        linear_term: log_terms[linear_term]
        for linear_term, use_log in zip(linear_terms, is_logged, strict=True)
        if use_log
    }
    return fit_in_sample(dataset, replace(spec, terms=tuple(replacements.get(term, term) for term in spec.terms)))


def _is_log_eligible(model: InSampleFit, linear_term: LinearTerm) -> bool:
    column, (low, high) = linear_term.column, model.dataset.row_selection.value_ranges[linear_term.column.index]
    is_continuous = column.profile.distinct_values is None or len(column.profile.distinct_values) > MAX_DISCRETE_VALUES
    return is_continuous and 0 < MIN_LOG_RANGE_RATIO * low < high and not is_calendar_column(column)


def fit_log_link(screened: InSampleFit) -> InSampleFit | None:
    """Return the terms of `screened` under the log link. A logged response would estimate the geometric mean."""
    if not screened.spec.response.transform:
        return screened
    response = replace(screened.spec.response, transform="")
    return fit_in_sample(screened.dataset, replace(screened.spec, response=response, family=QuasiPoisson()))


def prefers_log(log_linked: InSampleFit, identity_linked: InSampleFit) -> bool:
    """Return whether the log link fits better, without the identity link's outliers, which a log would mask."""
    if identity_linked.solution.is_perfect_fit or log_linked.is_penalized:
        return False
    dataset = log_linked.dataset.add_values(identity_linked.dataset.derived_values)
    if not (is_outlier := flag_rows(identity_linked.solution, identity_linked.demeaned_batches.sample)[0]).any():
        return _has_lower_loss(log_linked, identity_linked)
    inliers = dataset.replace_records(dataset.sample[~is_outlier])
    log_refit, identity_refit = (
        fit_in_sample(inliers, fit.spec, start=fit.linear_predictor) for fit in (log_linked, identity_linked)
    )
    if not (log_refit and identity_refit) or identity_refit.solution.is_perfect_fit or not np.ptp(log_refit.outcome):
        return False
    return _has_lower_loss(log_refit, identity_refit)


def _has_lower_loss(log_linked: InSampleFit, identity_linked: InSampleFit) -> bool:
    """Return whether `log_linked` has the lower leave-one-out Poisson deviance, with a BIC penalty.

    That loss is consistent for the mean. In a tie, the Box-Cox likelihood selects the scale with more regular errors.
    """
    outcome, row_count = log_linked.outcome, log_linked.dataset.observation_count
    means = np.array([outcome - fit.sample_loo_errors for fit in (log_linked, identity_linked)])
    floor = min(np.quantile(outcome[outcome > 0], 0.01), outcome.mean() / 20)
    is_known = ~np.isnan(means).any(axis=0)
    log_loss, identity_loss = log_linked.spec.family.compute_unit_deviance(
        outcome[is_known], means[:, is_known].clip(min=floor)
    ).sum(axis=1)
    gain = (
        np.log(identity_loss / log_loss)
        + (log_linked.solution.df - identity_linked.solution.df) * np.log(row_count) / row_count
    )
    if abs(gain) > TIE_TOLERANCE + 2 / row_count:
        return bool(gain > 0)
    jacobian = 2 * np.log(log_linked.residual_scale.compute_derivative(outcome)).mean()
    box_cox_gain = np.log(identity_linked.residual_variance / log_linked.residual_variance) - jacobian
    return bool(outcome.min() > 0 and box_cox_gain > TIE_TOLERANCE + MIN_BOX_COX_GAIN / row_count)
