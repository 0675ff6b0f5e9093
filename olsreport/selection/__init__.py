"""Model selection: the family, time controls, fixed effects, link, nonlinear terms and interactions."""
