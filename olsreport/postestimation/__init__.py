"""Forecasts, effects and what-if scenarios: predictions of the selected model, or averages of them."""
