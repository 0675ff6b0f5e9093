"""Fits a `ModelSpec` to a `Dataset`: factorization, solution, fixed effects, IRLS, GLS and residuals."""
