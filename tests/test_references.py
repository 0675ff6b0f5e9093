"""The selected model against statsmodels, and against stored output of R, which reference/make_chosen.R writes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats
from statsmodels.discrete.discrete_model import Logit, Poisson
from statsmodels.regression.linear_model import OLS

from olsreport import analyze
from olsreport.design.terms.curves import NaturalSpline
from olsreport.estimation import reml

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
R_OUTPUT = json.loads((REFERENCE_DIRECTORY / "r_chosen.json").read_text())
STORES, VISITS, WEEKS = (pd.read_csv(REFERENCE_DIRECTORY / f"{name}.csv") for name in ("stores", "visits", "weeks"))
PANEL = STORES[["period", "store", "ads", "staff", "y"]]
REGRESSORS = pd.get_dummies(VISITS[["offer", "pages", "region"]], drop_first=True, dtype=float).assign(one=1.0)


def get_selected_coefficients(analysis):
    return pd.DataFrame(analysis.to_dict()["chosen"]["coefficients"]).set_index("term")


def analyze_visits(target, **options):
    return analyze(VISITS, target=target, features="offer,pages,region", baseline="region=east", **options)


@pytest.mark.parametrize("case", R_OUTPUT["fixed"])
def test_fixed_effects_match_fixest(case):
    dimensions, balance, weights = case.split()
    table = (STORES if balance == "balanced" else STORES[STORES.kept == 1]).drop(columns="kept")
    options = {"weights": "w"} if weights == "weighted" else {"exclude": "w"}
    analysis = analyze(
        table.drop(columns=["period"] * (dimensions == "one")), unit="store", formula="y ~ ads + staff", **options
    )
    for key, expected in R_OUTPUT["fixed"][case].items():
        assert list(get_selected_coefficients(analysis)[key][["ads", "staff"]]) == approx(expected, rel=1e-8, abs=0), (
            key
        )
    assert analysis.cross_check.status == "agrees"


def test_clustered_p_value_matches_cr3():
    analysis = analyze(PANEL.drop(columns="period"), formula="y ~ ads + staff", cluster="store", unit="none")
    assert analysis.features.p_value["staff"] == approx(R_OUTPUT["clustered"]["named"], rel=1e-7)


def test_panel_p_value_matches_cr3_by_unit():
    assert analyze(PANEL).features.p_value["staff"] == approx(R_OUTPUT["clustered"]["panel"], rel=1e-7)


def test_unit_level_feature_p_value_matches_between_regression():
    table = PANEL.assign(area=np.repeat(R_OUTPUT["between"]["size"], 10))
    assert analyze(table, target="y", se="classical").features.p_value["area"] == approx(
        R_OUTPUT["between"]["p_value"], rel=1e-7
    )


@pytest.mark.parametrize(
    ("case", "target", "family", "weights"),
    [
        ("bought", "bought", "logistic", None),
        ("calls", "calls", "poisson", None),
        ("weighted", "calls", "poisson", "w"),
    ],
)
def test_logistic_and_poisson_fits_match_glm(case, target, family, weights):
    analysis = analyze_visits(target, weights=weights)
    assert (analysis.to_dict()["chosen"]["family"], analysis.cross_check.status) == (family, "agrees")
    for key, expected in R_OUTPUT["families"][case].items():
        assert list(get_selected_coefficients(analysis)[key]) == approx(
            expected, rel=1e-8 if key == "estimate" else 1e-6
        ), key


def test_discrete_marginal_effect_matches_get_margeff():
    margins = Logit(VISITS.bought, REGRESSORS).fit(disp=0, tol=1e-12).get_margeff(dummy=True)
    offer = analyze_visits("bought", se="classical").features.loc["offer"]
    assert offer.effect == approx(margins.margeff[0], rel=1e-8)
    margin = stats.t.ppf(0.975, len(VISITS) - 5) * margins.margeff_se[0]
    assert (offer.effect_low, offer.effect_high) == approx((offer.effect - margin, offer.effect + margin), rel=1e-6)


def apply_delta_method(fit, covariance, quantity):
    """Return `quantity` at the coefficients of `fit`, and the bounds of its 95% confidence interval."""
    beta = fit.params.to_numpy()
    gradient = np.array([quantity(beta + 1e-6 * e) - quantity(beta - 1e-6 * e) for e in np.eye(len(beta))]) / 2e-6
    margin = stats.t.ppf(0.975, fit.df_resid) * np.sqrt(gradient @ np.asarray(covariance) @ gradient)
    return quantity(beta) + np.array([0, -margin, margin])


@pytest.mark.parametrize(
    ("target", "model_class", "inverse_link"), [("bought", Logit, special.expit), ("calls", Poisson, np.exp)]
)
def test_average_effects_and_what_ifs_match_delta_method(target, model_class, inverse_link):
    fit = model_class(VISITS[target], REGRESSORS).fit(disp=0, tol=1e-12)
    dispersion = (
        np.sum((VISITS[target] - fit.predict()) ** 2 / fit.predict()) / fit.df_resid if model_class is Poisson else 1
    )
    covariance, analysis = dispersion * fit.cov_params(), analyze_visits(target, se="classical")

    def compute_mean_prediction(beta, pages):
        return inverse_link(REGRESSORS.assign(pages=pages).to_numpy() @ beta).mean()

    pages = analysis.features.loc["pages"]
    low, high = float(pages.effect_from), float(pages.effect_to)
    amount = apply_delta_method(
        fit, covariance, lambda beta: compute_mean_prediction(beta, high) - compute_mean_prediction(beta, low)
    )
    ratio = apply_delta_method(
        fit, covariance, lambda beta: np.log(compute_mean_prediction(beta, high) / compute_mean_prediction(beta, low))
    )
    assert list(pages[["effect", "effect_low", "effect_high"]]) == approx(amount, rel=1e-6)
    percents = pages[["effect_percent", "effect_percent_low", "effect_percent_high"]]
    assert list(percents) == approx(100 * np.expm1(ratio), rel=1e-6)

    expected_difference = apply_delta_method(
        fit, covariance, lambda beta: compute_mean_prediction(beta, 3) - compute_mean_prediction(beta, VISITS.pages)
    )
    scenario = analysis.what_if("pages=3").iloc[0]
    assert list(scenario[["difference", "difference_low", "difference_high"]]) == approx(expected_difference, rel=1e-6)


def test_separation_uses_firth_estimates():
    table = VISITS[["offer", "pages", "bought"]].head(120)
    table = table.assign(bought=table.bought * table.offer)
    x, y = np.column_stack([np.ones(len(table)), table.offer, table.pages]), table.bought.to_numpy()

    def compute_penalized_loss(beta):
        probability = special.expit(x @ beta)
        information = (x.T * probability * (1 - probability)) @ x
        return -stats.bernoulli.logpmf(y, probability).sum() - np.linalg.slogdet(information)[1] / 2

    expected = optimize.minimize(
        compute_penalized_loss, np.zeros(3), method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-12}
    ).x
    assert list(get_selected_coefficients(analyze(table, formula="bought ~ offer + pages")).estimate) == approx(
        expected, rel=0.005
    )


def test_reml_profile_matches_nlme():
    expected = pd.DataFrame(R_OUTPUT["carry_over"]["fixed"])
    grid = tuple(reml.AR1Parameters(*pair) for pair in zip(expected.rho, expected.share, strict=True))
    columns = np.array([WEEKS.ads, WEEKS.period, np.ones(len(WEEKS)), WEEKS.y])
    profile = reml.compute_reml_profile(
        reml.SerialOrder.from_periods(np.zeros(len(WEEKS), int), WEEKS.period.to_numpy(float)), columns, grid
    )
    assert profile.coefficients[:, 0] == approx(list(expected.estimate), rel=1e-8)
    assert profile.covariances[:, 0, 0] == approx(list(expected.variance), rel=1e-8)
    assert np.diff(profile.reml_deviances) == approx(np.diff(expected.restricted), abs=1e-6)


def test_ar1_effect_is_close_to_nlme():
    """olsreport averages over a grid of AR(1) parameters, whereas nlme uses the REML optimum."""
    ads = analyze(WEEKS, formula="y ~ ads", se="classical").features.loc["ads"]
    contrast_width, nlme_fit = float(ads.effect_to) - float(ads.effect_from), R_OUTPUT["carry_over"]["free"]
    assert ads.effect / contrast_width == approx(nlme_fit["estimate"], abs=0.15 * nlme_fit["std_error"])
    assert (ads.effect_high - ads.effect) / contrast_width == approx(
        stats.t.ppf(0.975, 87) * nlme_fit["std_error"], rel=0.05
    )


def test_weighted_unbalanced_panel_gls_matches_dense_computation():
    table = STORES[STORES.kept == 1].head(60).sample(frac=1, random_state=0)
    units, period_index, sqrt_weights = (
        pd.factorize(table.store)[0],
        table.period.to_numpy(float),
        np.sqrt(table.w.to_numpy()),
    )
    columns, rho, signal_variance_ratio = table[["ads", "staff", "y"]].to_numpy().T * sqrt_weights, 0.75, 0.6
    profile = reml.compute_reml_profile(
        reml.SerialOrder.from_periods(units, period_index, sqrt_weights),
        columns,
        (reml.AR1Parameters(rho, signal_variance_ratio),),
    )

    ar_covariance = (
        signal_variance_ratio
        / (1 - rho**2)
        * rho ** np.abs(period_index - period_index[:, None])
        * (units == units[:, None])
    )
    whitening_matrix = np.linalg.inv(
        np.linalg.cholesky(ar_covariance + (1 - signal_variance_ratio) * np.eye(len(table)))
    )
    x = whitening_matrix @ np.column_stack([columns[:2].T, np.eye(units.max() + 1)[units] * sqrt_weights[:, None]])
    fit = OLS(whitening_matrix @ columns[2], x).fit()
    log_determinants = np.linalg.slogdet(x.T @ x)[1] - 2 * np.linalg.slogdet(whitening_matrix)[1]
    assert profile.coefficients[0] == approx(fit.params[:2], rel=1e-9)
    assert profile.covariances[0] == approx(fit.cov_params()[:2, :2], rel=1e-9)
    assert profile.reml_deviances[0] == approx(log_determinants + fit.df_resid * np.log(fit.ssr), rel=1e-9)


def test_natural_spline_basis_spans_r_ns_basis():
    x, r_basis = np.array(R_OUTPUT["spline"]["x"]), np.array(R_OUTPUT["spline"]["basis"]).T
    basis = np.vstack([np.ones(len(x)), x, NaturalSpline(np.array(R_OUTPUT["spline"]["knots"]))(x)]).T
    assert np.linalg.matrix_rank(basis) == basis.shape[1] == r_basis.shape[1] + 1
    assert basis @ np.linalg.lstsq(basis, r_basis)[0] == approx(r_basis, abs=1e-11)


def test_robust_test_of_rare_level_uses_satterthwaite_df():
    """Welch's t test has similar degrees of freedom: the small group's variance is estimated from its rows alone."""
    rng, is_rare = np.random.default_rng(3), np.arange(200) < 8
    table = pd.DataFrame({"flag": is_rare * 1, "y": rng.normal(size=200) * (1 + 2 * is_rare) + 5 * is_rare})
    fit = OLS(table.y, np.column_stack([np.ones(200), is_rare])).fit(cov_type="HC3")
    welch_df = stats.ttest_ind(table.y[is_rare], table.y[~is_rare], equal_var=False).df
    max_p_value, min_p_value = (2 * stats.t.sf(abs(fit.tvalues.iloc[1]), df) for df in (welch_df - 1, welch_df + 1.5))
    assert min_p_value < analyze(table).features.p_value["flag"] < max_p_value


def test_log_target_prediction_estimates_mean():
    fit = OLS(np.log(STORES.w), np.column_stack([np.ones(len(STORES)), STORES.ads])).fit()
    medians = np.exp(fit.fittedvalues)
    forecasts = analyze(STORES[["ads", "w"]], formula="log(w) ~ ads").predict(STORES[["ads"]])
    assert list(forecasts.estimate) == approx(list(medians * STORES.w.sum() / medians.sum()), rel=1e-9)
