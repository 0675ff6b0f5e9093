"""Screen candidate nonlinear terms and interactions, and rank them by their screening score."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from olsreport.design.feature_sample import CLIP_FRACTION, ROWS_PER_DF, FeatureSample
from olsreport.design.terms.base import ColumnTerm, Dummies, LinearTerm, OrdinalScore
from olsreport.design.terms.curves import Log, NaturalSpline
from olsreport.design.terms.interactions import ClippedTerm, Interaction, multiply_bases
from olsreport.inference.dependence import MIN_CLUSTERED_UNITS
from olsreport.plugins import find_subclasses
from olsreport.preprocessing.column_names import is_numeric_unit_key, is_sampled_unit_name
from olsreport.preprocessing.dataset import Dataset
from olsreport.selection.forward import Candidate
from olsreport.selection.workspace import Workspace

TOP_FEATURE_COUNT = 12  # every pair of these features is a candidate; any other pair needs a high screening score
MAX_INTERACTION_WIDTH, MIN_LEVEL_ROWS = 100, 5
MAX_INTERACTION_CORRELATION = 0.9  # above this, a product is a quadratic in either column, not an interaction
MAX_TENSOR_WIDTH, ROWS_PER_TENSOR_REGRESSOR = 25, 20  # for a tensor product of splines
MINORITY_ROWS_PER_REGRESSOR = 8  # rows outside the modal level, for each regressor of an interaction
MAX_CANDIDATE_FEATURES = 300
BIN_COUNT, MAX_UNBINNED_VALUES = 8, 60
MAX_POOL_ELEMENTS, MAX_POOL_OPERATIONS = 1_600_000, 2e8  # candidates x rows in memory; that x regressors


@dataclass(frozen=True, eq=False)
class CandidateFeature(FeatureSample):
    """A feature in the term search, with the nonlinear terms and interaction factors that it can supply."""

    term: LinearTerm | Log | OrdinalScore | Dummies

    @classmethod
    def from_term(cls, term: LinearTerm | Log | OrdinalScore | Dummies, dataset: Dataset) -> CandidateFeature:
        return cls(term.column, dataset, isinstance(term, LinearTerm | Log), isinstance(term, Log), term)

    def propose_curves(self, term_classes: Sequence[type[ColumnTerm]]) -> Iterator[ColumnTerm]:
        """Yield the proposals of `term_classes`; none for integers that may be unit keys, which are unordered."""
        for term_class in () if is_numeric_unit_key(self.column) else term_classes:
            yield from term_class.propose_terms(self)

    @cached_property
    def interaction_factors(self) -> dict[int, tuple[ColumnTerm, np.ndarray]]:
        """The terms and bases with which the feature can enter an interaction, by spline degrees of freedom."""
        column, (distinct_values, counts) = self.term.column, self.value_counts
        factors: dict[int, ColumnTerm] = {}
        if self.is_numeric:
            low, high = (
                self.compute_quantiles([CLIP_FRACTION, 1 - CLIP_FRACTION])
                if len(distinct_values) > 2
                else distinct_values[[0, -1]]
            )
            linear_term = ClippedTerm(
                column, low, high, self.center if len(distinct_values) > 2 else low, self.is_logged
            )
            factors = {1: linear_term} if high > low else {}
        else:
            frequent_levels = [
                int(distinct_values[index])
                for index in np.argsort(-counts, kind="stable")
                if counts[index] >= MIN_LEVEL_ROWS
            ]
            factors = {1: Dummies(column, tuple(sorted(frequent_levels[1:])))} if len(frequent_levels) > 1 else {}
        return {df: (factor, factor.compute_basis(self.dataset.sample.values)) for df, factor in factors.items()}

    def get_interaction_factor(self, df: int) -> tuple[ColumnTerm, np.ndarray] | None:
        if (
            df not in self.interaction_factors
            and isinstance(linear_term := self.interaction_factors[1][0], ClippedTerm)
            and (knots := self.get_knots(df)) is not None
        ):
            spline_term = replace(linear_term, spline=NaturalSpline(knots, self.is_logged))
            self.interaction_factors[df] = spline_term, spline_term.compute_basis(self.dataset.sample.values)
        return self.interaction_factors.get(df)

    @cached_property
    def bin_codes(self) -> np.ndarray:
        """The bin of each row. Bins are narrower in the tails, where curvature is most apparent."""
        if len(self.value_counts[0]) <= MAX_UNBINNED_VALUES:
            return np.searchsorted(self.value_counts[0], self.values)
        return np.searchsorted(
            self.compute_quantiles([0.02, *np.linspace(0, 1, BIN_COUNT + 1)[1:-1], 0.98]), self.values
        )


@dataclass(frozen=True)
class Shortlist:
    candidates: list[Candidate]
    family_size: int
    is_complete: bool
    """Whether no candidates remain for another round."""


def list_column_terms() -> list[type[ColumnTerm]]:
    return find_subclasses(ColumnTerm, "olsreport.design.terms")


def rank_candidate_features(workspace: Workspace) -> list[CandidateFeature]:
    """Return the features of the model, by descending partial sum of squares plus a tenth of the marginal one."""
    model, solution = workspace.level.fit, workspace.level.solution
    partial_ss = np.nan_to_num(
        solution.centered_coefficients**2 / np.einsum("ij,ij->i", solution.basis, solution.basis)
    )
    marginal_ss = np.nan_to_num(solution.scatter[:-1, -1] ** 2 / np.diag(solution.scatter)[:-1])
    scored_features: dict[int, tuple[float, CandidateFeature]] = {}
    for term in model.spec.terms:
        if isinstance(term, LinearTerm | Log | OrdinalScore | Dummies) and term.column in model.features:
            column_indices = model.design.indices_by_term[term]
            scored_features.setdefault(
                term.column.index,
                (
                    np.sum(partial_ss[column_indices] + 0.1 * marginal_ss[column_indices]),
                    CandidateFeature.from_term(term, model.dataset),
                ),
            )
    unit = model.dataset.structure.unit
    if (
        unit
        and unit in model.spec.fixed_effects
        and unit.group_count < MIN_CLUSTERED_UNITS
        and not is_sampled_unit_name(unit.name)
        and unit.feature in model.dataset.roles.features
    ):
        assert unit.feature
        scored_features[unit.feature.index] = (
            np.inf,
            CandidateFeature.from_term(Dummies(unit.feature, ()), model.dataset),
        )
    return [feature for _, feature in sorted(scored_features.values(), key=lambda pair: -pair[0])][
        :MAX_CANDIDATE_FEATURES
    ]


def has_too_many_levels(feature: CandidateFeature) -> bool:
    """Return whether `feature` has too many levels to estimate one slope per level."""
    max_width = min(MAX_INTERACTION_WIDTH, len(feature.values) / ROWS_PER_DF)
    return bool(feature.interaction_factors) and len(feature.interaction_factors[1][1]) > max(max_width, 2)


def build_shortlist(
    workspace: Workspace, features: Sequence[CandidateFeature], selected_slots: Collection[Hashable]
) -> Shortlist:
    """Return the highest-scoring candidates outside `selected_slots`, up to the pool's size limits."""
    row_count, residuals = len(features[0].values), np.zeros(len(features[0].values))
    residuals[workspace.row_indices] = workspace.base.residuals / np.sqrt(workspace.base.rss / workspace.row_count)
    curve_features = [
        feature for feature in features if not isinstance(feature.term, Dummies) and len(feature.value_counts[0]) > 2
    ]
    scored_features = [(_compute_curve_score(feature, residuals), (feature,)) for feature in curve_features] + list(
        _iter_pair_scores(features, residuals)
    )
    remaining_width = min(MAX_POOL_ELEMENTS, MAX_POOL_OPERATIONS / (len(workspace.base.span) + 1)) / row_count
    term_classes = list_column_terms()
    family_size, candidates = 5 * len(curve_features) + len(scored_features), list[Candidate]()
    for screening_score, slot_features in sorted(scored_features, key=lambda entry: -entry[0]):
        slot = frozenset(feature.index for feature in slot_features)
        if slot in selected_slots or (row_count > 1500 and screening_score < 0.5):
            continue
        if remaining_width <= 0:
            return Shortlist(candidates, family_size, False)
        for candidate in (
            _iter_interaction_candidates(slot, *slot_features)
            if slot_features[1:]
            else _iter_curve_candidates(slot, slot_features[0], term_classes)
        ):
            candidates.append(candidate)
            remaining_width -= len(candidate.basis)
    return Shortlist(candidates, family_size, True)


def _iter_curve_candidates(
    slot: Hashable, feature: CandidateFeature, term_classes: Sequence[type[ColumnTerm]]
) -> Iterator[Candidate]:
    return (
        Candidate(slot, term, term.compute_basis(feature.dataset.sample.values))
        for term in feature.propose_curves(term_classes)
    )


def _iter_interaction_candidates(
    slot: Hashable, first: CandidateFeature, second: CandidateFeature
) -> Iterator[Candidate]:
    first, second = sorted(
        (first, second), key=lambda feature: (-len(feature.value_counts[0]) * feature.is_numeric, feature.index)
    )
    df_pairs = (
        [(1, 1), (3, 1), (1, 3), (3, 3), (5, 5)]
        if len(second.value_counts[0]) > 4
        else [(1, 1), (3, 1), (5, 1), (8, 1)]
    )
    # Only the rows outside the modal level identify how a curve differs between groups.
    minority_count = len(first.values) - second.value_counts[1].max()
    max_width = max(min(len(first.values) / ROWS_PER_TENSOR_REGRESSOR, minority_count / MINORITY_ROWS_PER_REGRESSOR), 1)
    df_pairs = [(first_df, second_df) for first_df, second_df in df_pairs if first_df * second_df <= max_width]
    for left, right in (
        (first.get_interaction_factor(first_df), second.get_interaction_factor(second_df))
        for first_df, second_df in df_pairs
    ):
        if left and right:
            width, is_bilinear = (
                len(left[1]) * len(right[1]),
                left is first.interaction_factors[1] and right is second.interaction_factors[1],
            )
            if width <= min(
                MAX_INTERACTION_WIDTH if is_bilinear else MAX_TENSOR_WIDTH, max(len(first.values) / ROWS_PER_DF, 2)
            ):
                yield Candidate(slot, Interaction(left[0], right[0]), multiply_bases(left[1], right[1]))


def _compute_curve_score(feature: CandidateFeature, residuals: np.ndarray) -> float:
    """Return the lack of fit of `residuals` along `feature`, in standard errors."""
    counts = np.bincount(feature.bin_codes)
    between_bin_ss = np.sum(np.bincount(feature.bin_codes, residuals) ** 2 / counts.clip(min=1))
    quadratic = feature.values - feature.center
    quadratic = quadratic * quadratic - np.mean(quadratic * quadratic)
    quadratic_ss = (quadratic @ residuals) ** 2 / (quadratic @ quadratic or 1)
    return float(max((between_bin_ss - len(counts) + 2) / np.sqrt(2 * len(counts)), (quadratic_ss - 1) / np.sqrt(2)))


def _iter_pair_scores(
    features: Sequence[CandidateFeature], residuals: np.ndarray
) -> Iterator[tuple[float, tuple[CandidateFeature, ...]]]:
    """Yield the screening score and features of each candidate pair. Two matrix products score all the pairs."""
    eligible = [feature for feature in features if feature.interaction_factors and not has_too_many_levels(feature)]
    if len(eligible) < 2:
        return
    factors = (
        (feature.get_interaction_factor(2) if index < TOP_FEATURE_COUNT else None) or feature.interaction_factors[1]
        for index, feature in enumerate(eligible)
    )
    blocks = [basis for _, basis in factors]
    columns = np.vstack(blocks)
    columns -= columns.mean(axis=1, keepdims=True)
    columns = (columns / (columns.std(axis=1, keepdims=True) + 1e-300)).astype(np.float32)
    block_widths = np.array([len(block) for block in blocks])
    offsets, widths = np.cumsum(block_widths) - block_widths, np.outer(block_widths, block_widths)
    is_distinct = np.abs(columns[offsets] @ columns[offsets].T) < MAX_INTERACTION_CORRELATION * columns.shape[1]
    scores = ((columns * residuals.astype(np.float32)) @ columns.T) ** 2
    columns *= columns
    scores /= columns @ columns.T + 1e-20
    # Each score is approximately chi-squared, so it is standardized by the pair's degrees of freedom.
    pair_scores = (np.add.reduceat(np.add.reduceat(scores, offsets), offsets, axis=1) - widths) / np.sqrt(2 * widths)
    is_top_feature = np.arange(len(eligible)) < TOP_FEATURE_COUNT
    is_candidate = np.outer(is_top_feature, is_top_feature) | (pair_scores > 2 * np.log(len(eligible)) + 4)
    for first, second in zip(*np.nonzero(np.triu(is_candidate & is_distinct, 1)), strict=True):
        if not (
            _is_time_interaction(eligible[first], eligible[second])
            or _is_time_interaction(eligible[second], eligible[first])
        ):
            yield float(pair_scores[first, second]), (eligible[first], eligible[second])


def _is_time_interaction(feature: CandidateFeature, other_feature: CandidateFeature) -> bool:
    """Return whether `feature` is the time column of a series or panel, and `other_feature` is continuous.

    Their product only fits the drift in each unit, and does not extrapolate.
    """
    structure = feature.dataset.structure
    is_time = bool(structure.timeline and structure.timeline.parser.columns[0].index == feature.index)
    return structure.is_serial and is_time and other_feature.is_numeric and len(other_feature.value_counts[0]) > 2
