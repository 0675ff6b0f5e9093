"""The classes of release 0.2.0 whose fields are the leading fields of a current class, in the same order.

Each key is a 0.2.0 name, without `olsreport.`. Each value is the current class and the number of fields in 0.2.0,
after which a pickled state holds only cached properties.
"""

from typing import Any

from olsreport.design.design import Design
from olsreport.design.error_structure import AR1Parameters
from olsreport.design.spec import Response
from olsreport.design.terms.base import Dummies, LinearTerm, OrdinalScore
from olsreport.design.terms.calendar import Fourier, LevelShift, ResidualControl, Season, SplineTrend, Trend
from olsreport.design.terms.computed import FormulaTerm
from olsreport.design.terms.curves import Log, NaturalSpline, NumericLevels, Spline, Square
from olsreport.design.terms.interactions import ClippedTerm, Interaction
from olsreport.design.terms.lags import Lag
from olsreport.diagnostics.checks._base import CheckResult
from olsreport.diagnostics.checks.data import (
    BinaryOutcome,
    CategoryCodes,
    ColumnsDropped,
    DuplicateRows,
    RowsDropped,
    Separation,
    SmallGroups,
)
from olsreport.diagnostics.checks.forecasts import FlaggedPredictions, WeakForecast
from olsreport.diagnostics.checks.functional_form import Misspecification
from olsreport.diagnostics.checks.intercept import NoIntercept
from olsreport.diagnostics.checks.leakage import Leakage, PerfectFit
from olsreport.diagnostics.checks.overlap import ExactCollinearity, Multicollinearity, PartialCollinearity
from olsreport.diagnostics.checks.residuals import Heteroskedasticity, NonNormality
from olsreport.diagnostics.checks.rows import ExtremeValue, FlaggedRows, Outliers, RefitComparison, UnitLeverageRows
from olsreport.diagnostics.checks.size import FewClusters, FewRows, RareLevels
from olsreport.diagnostics.checks.time import (
    AutocorrelatedResiduals,
    PartialPeriod,
    SpuriousTrend,
    StructuralBreak,
    UnusualPeriod,
)
from olsreport.diagnostics.identities import LinearIdentity
from olsreport.diagnostics.row_labels import RowLabel
from olsreport.estimation.covariance import Covariance
from olsreport.estimation.cross_tabulation import CrossTabulation
from olsreport.estimation.fixed_effects import FixedEffects
from olsreport.estimation.linear_predictor import LinearPredictor
from olsreport.estimation.nesting import Nesting
from olsreport.estimation.solution import Solution
from olsreport.inference.covariance_set import Stratum
from olsreport.io.table import Column
from olsreport.io.values.levels import Levels
from olsreport.io.values.profile import Profile
from olsreport.postestimation.panel_data import PanelData
from olsreport.postestimation.row_predictions import MahalanobisRange
from olsreport.postestimation.scorer import Scorer
from olsreport.postestimation.variance_function import VarianceCovariate, VarianceFunction
from olsreport.preprocessing.grouping import Grouping
from olsreport.preprocessing.time_index import TimeIndexParser, TimeStep
from olsreport.preprocessing.timeline import Timeline
from olsreport.results.analysis import AddedTerm, DataStructure, ExcludedColumn, NewRowSummary, Source, Target
from olsreport.results.comparisons import AlternativeModel, Comparison, Difference, Group, Groups
from olsreport.results.effects import CalendarEffect, Contrast, Effect, Focus, OutlyingUnit, Scenario, Setting, Slice
from olsreport.results.features import Feature, WaldTest
from olsreport.results.fit import Coefficient, CrossCheck, Statistics
from olsreport.results.periods import LatestPeriod, UnitChange
from olsreport.results.plot_data import Curve, PartialResidualData, PlotData, RowStatistics, TimeSeriesPlotData
from olsreport.results.predictions import Backtest, Forecast, Future, Predictions, PredictionWarning

POSITIONAL_TYPES: dict[str, tuple[Any, int]] = {
    "analysis.pictures.Curve": (Curve, 3),
    "analysis.pictures.ColumnPicture": (PartialResidualData, 6),
    "analysis.pictures.TimePicture": (TimeSeriesPlotData, 5),
    "analysis.pictures.Pictures": (PlotData, 9),
    "analysis.result.Excluded": (ExcludedColumn, 4),
    "analysis.result.Source": (Source, 10),
    "analysis.result.Target": (Target, 7),
    "analysis.result.Layout": (DataStructure, 8),
    "analysis.result.Addition": (AddedTerm, 3),
    "analysis.result.NewRowFacts": (NewRowSummary, 3),
    "audit.checks.rows.Without": (RefitComparison, 5),
    "audit.checks.rows.Stray": (ExtremeValue, 4),
    "audit.features.Feature": (Feature, 20),
    "audit.groups.Group": (Group, 5),
    "audit.groups.Difference": (Difference, 4),
    "audit.groups.Groups": (Groups, 4),
    "audit.identities.Identity": (LinearIdentity, 2),
    "audit.rivals.Rival": (AlternativeModel, 13),
    "audit.rivals.Comparison": (Comparison, 2),
    "audit.row_names.RowName": (RowLabel, 2),
    "design.clock.Step": (TimeStep, 5),
    "design.clock.Clock": (TimeIndexParser, 2),
    "design.design.Design": (Design, 1),
    "design.grouping.Grouping": (Grouping, 5),
    "design.spec.Response": (Response, 3),
    "design.terms.base.Line": (LinearTerm, 1),
    "design.terms.base.Dummies": (Dummies, 2),
    "design.terms.base.Score": (OrdinalScore, 1),
    "design.terms.calendar.Season": (Season, 2),
    "design.terms.calendar.Fourier": (Fourier, 1),
    "design.terms.calendar.Trend": (Trend, 2),
    "design.terms.calendar.CurvedTrend": (SplineTrend, 1),
    "design.terms.calendar.Break": (LevelShift, 3),
    "design.terms.calendar.Remainder": (ResidualControl, 2),
    "design.terms.computed.Computed": (FormulaTerm, 5),
    "design.terms.curves.Log": (Log, 2),
    "design.terms.curves.Square": (Square, 2),
    "design.terms.curves.NaturalSpline": (NaturalSpline, 2),
    "design.terms.curves.Spline": (Spline, 2),
    "design.terms.curves.Steps": (NumericLevels, 2),
    "design.terms.lags.Lag": (Lag, 4),
    "design.terms.products.Clipped": (ClippedTerm, 6),
    "design.terms.products.Product": (Interaction, 2),
    "design.timeline.Timeline": (Timeline, 4),
    "findings.CheckResult": (CheckResult, 3),
    "fitting.absorption.Absorption": (FixedEffects, 9),
    "fitting.crosscheck.CrossCheck": (CrossCheck, 7),
    "fitting.crossing.Crossing": (CrossTabulation, 2),
    "fitting.evidence.Covariance": (Covariance, 5),
    "fitting.evidence.Stratum": (Stratum, 8),
    "fitting.evidence.Test": (WaldTest, 6),
    "fitting.model.LinearPredictor": (LinearPredictor, 4),
    "fitting.nesting.Nesting": (Nesting, 2),
    "fitting.reml.Errors": (AR1Parameters, 2),
    "fitting.residuals.RowFit": (RowStatistics, 6),
    "fitting.solution.Solution": (Solution, 14),
    "fitting.summary.Coefficient": (Coefficient, 13),
    "fitting.summary.Statistics": (Statistics, 19),
    "reading.table.Column": (Column, 15),
    "reading.values.levels.Levels": (Levels, 7),
    "reading.values.profile.Profile": (Profile, 10),
    "scoring.effects.Slice": (Slice, 3),
    "scoring.effects.Effect": (Effect, 14),
    "scoring.focus.Focus": (Focus, 4),
    "scoring.forecaster.Backtest": (Backtest, 7),
    "scoring.forecaster.Outlook": (Forecast, 5),
    "scoring.forecasts.Future": (Future, 3),
    "scoring.forecasts.Forecasts": (Predictions, 12),
    "scoring.forecasts.Scorer": (Scorer, 4),
    "scoring.history.History": (PanelData, 15),
    "scoring.latest.UnitChange": (UnitChange, 4),
    "scoring.latest.Latest": (LatestPeriod, 11),
    "scoring.new_rows.Doubt": (PredictionWarning, 5),
    "scoring.predictor.Change": (Contrast, 7),
    "scoring.row_forecasts.Remoteness": (MahalanobisRange, 4),
    "scoring.seasons.CalendarFact": (CalendarEffect, 6),
    "scoring.spread.Driver": (VarianceCovariate, 3),
    "scoring.spread.Spread": (VarianceFunction, 5),
    "scoring.standouts.Standout": (OutlyingUnit, 4),
    "scoring.what_if.Setting": (Setting, 3),
    "scoring.what_if.Scenario": (Scenario, 4),
}
DIAGNOSTIC_TYPES: dict[str, tuple[Any, int]] = {
    "audit.checks.data.RowsDropped": (RowsDropped, 5),
    "audit.checks.data.ColumnsDropped": (ColumnsDropped, 2),
    "audit.checks.data.RepeatedRows": (DuplicateRows, 2),
    "audit.checks.data.CategoryCodes": (CategoryCodes, 0),
    "audit.checks.data.YesNoTarget": (BinaryOutcome, 1),
    "audit.checks.data.Separation": (Separation, 0),
    "audit.checks.data.SmallGroups": (SmallGroups, 1),
    "audit.checks.forecasts.DoubtfulForecasts": (FlaggedPredictions, 3),
    "audit.checks.forecasts.WeakForecast": (WeakForecast, 1),
    "audit.checks.intercept.NoIntercept": (NoIntercept, 2),
    "audit.checks.leakage.PerfectFit": (PerfectFit, 1),
    "audit.checks.leakage.Leakage": (Leakage, 0),
    "audit.checks.misses.UnequalSpread": (Heteroskedasticity, 4),
    "audit.checks.misses.NonNormal": (NonNormality, 3),
    "audit.checks.overlap.Repeats": (ExactCollinearity, 1),
    "audit.checks.overlap.PartlyFixed": (PartialCollinearity, 1),
    "audit.checks.overlap.Overlap": (Multicollinearity, 2),
    "audit.checks.rows.OddRows": (FlaggedRows, 4),
    "audit.checks.rows.Outliers": (Outliers, 6),
    "audit.checks.rows.LoneRows": (UnitLeverageRows, 1),
    "audit.checks.shape.Misshapen": (Misspecification, 4),
    "audit.checks.size.FewRows": (FewRows, 3),
    "audit.checks.size.FewClusters": (FewClusters, 1),
    "audit.checks.size.RareLevels": (RareLevels, 2),
    "audit.checks.time.CarriesOver": (AutocorrelatedResiduals, 3),
    "audit.checks.time.OnlyTiming": (SpuriousTrend, 0),
    "audit.checks.time.LevelBreak": (StructuralBreak, 1),
    "audit.checks.time.UnusualPeriod": (UnusualPeriod, 1),
    "audit.checks.time.PartialPeriod": (PartialPeriod, 1),
}
"""The counts exclude the keyword-only fields of `Diagnostic`."""
