"""Covariance estimators, Wald tests, multiple testing and the statsmodels cross-check."""
