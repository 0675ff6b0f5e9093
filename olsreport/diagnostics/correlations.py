"""Compute the correlations among the features and with the target, from the triangular factor."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
from scipy import special

from olsreport.design.batches import BatchStream
from olsreport.design.matrix import DesignMatrix
from olsreport.diagnostics import thresholds
from olsreport.estimation.factorization import compute_r_factor, invert_triangular
from olsreport.estimation.in_sample import InSampleFit
from olsreport.estimation.solution import Solution, solve_from_factor, solve_rows

SHORTLIST_SIZE = 8
RIDGE = 1e-13  # keeps the correlations positive definite when the fit is perfect
_TARGET_KEY = -2
CONTROLS_KEY = -1
"""The pseudo feature index of the calendar controls, and of fixed effects that correspond to no feature."""


def _orthonormalize(columns: np.ndarray) -> np.ndarray:
    return columns / np.linalg.norm(columns) if columns.shape[1] == 1 else np.linalg.qr(columns)[0]


def _map_columns_to_features(model: InSampleFit) -> list[tuple[int, ...]]:
    return [(), *(regressor.feature_indices or (CONTROLS_KEY,) for regressor in model.design.regressors[1:])]


class _PartialCorrelations(NamedTuple):
    """The correlations among a few features, after some of them are partialled out."""

    gram: np.ndarray
    slices: Mapping[int, slice]

    def _compute_slopes(self, index: int, columns: slice) -> np.ndarray:
        block = self.slices[index]
        diagonal_block, cross_block = self.gram[block, block], self.gram[block, columns]
        return (
            cross_block / max(diagonal_block[0, 0], RIDGE)
            if len(diagonal_block) == 1
            else np.linalg.solve(diagonal_block, cross_block)
        )

    def compute_r_squared(self, response: int, predictor: int) -> float:
        """Return the fraction of the variance of feature `response` that feature `predictor` explains."""
        block = self.slices[response]
        return float(np.vdot(self.gram[self.slices[predictor], block], self._compute_slopes(predictor, block))) / (
            block.stop - block.start
        )

    def partial_out(self, index: int) -> _PartialCorrelations:
        return self._replace(
            gram=self.gram - self.gram[:, self.slices[index]] @ self._compute_slopes(index, slice(None))
        )

    def compute_joint_r_squared(self, response: int, predictors: Sequence[int]) -> float:
        return (
            self.compute_r_squared(response, predictors[0])
            + self.partial_out(predictors[0]).compute_joint_r_squared(response, predictors[1:])
            if predictors
            else 0
        )


class FeatureCorrelations:
    """Correlations about the mean, whether or not the model has an intercept."""

    @classmethod
    def from_within_fit(cls, model: InSampleFit) -> FeatureCorrelations:
        """Return the correlations of the regressors of `model`, with its weights and net of its fixed effects."""
        return cls(model.solution, _map_columns_to_features(model), model.dataset.observation_count, {})

    @classmethod
    def from_sample(cls, model: InSampleFit) -> FeatureCorrelations:
        """Return the correlations on the sample, with the raw target and each fitted fixed effect as a column."""
        batch, column_to_features, absorbed_dfs = (
            model.design.build_validated_batch(model.dataset, model.dataset.sample),
            _map_columns_to_features(model),
            Counter[int](),
        )
        matrix: DesignMatrix = batch.matrix
        for grouping, rank in zip(
            model.spec.fixed_effects, model.fixed_effects.ranks if model.fixed_effects else (), strict=True
        ):
            matrix = matrix.append_columns(
                model.linear_predictor.fixed_effects[grouping.key][batch.values[grouping.key]][None]
            )
            column_to_features.append((grouping.feature.index if grouping.feature else CONTROLS_KEY,))
            absorbed_dfs[column_to_features[-1][0]] += max(rank - 1, 0)
        return cls(
            solve_rows(BatchStream.from_batch(replace(batch, matrix=matrix)), True),
            column_to_features,
            model.dataset.observation_count,
            absorbed_dfs,
        )

    def __init__(
        self,
        fit: Solution,
        column_to_features: Sequence[tuple[int, ...]],
        observation_count: int,
        absorbed_dfs: Mapping[int, int],
    ) -> None:
        self.solution = (
            fit
            if fit.has_intercept
            else solve_from_factor(fit.r_factor, fit.center, fit.observation_count, has_intercept=True)
        )
        self.column_to_features, self.observation_count = column_to_features, observation_count
        self.absorbed_dfs = absorbed_dfs
        """The degrees of freedom of each feature, in addition to its regressors in `solution`."""
        self.target_direction = fit.r_factor[1:, -1] / np.linalg.norm(fit.r_factor[1:, -1])
        groups: defaultdict[frozenset[int], list[int]] = defaultdict(list)
        for column_index in self.solution.kept_indices[1:]:
            groups[frozenset(column_to_features[column_index])].append(column_index)
        self.spans = {
            features: _orthonormalize(fit.r_factor[1:, column_indices]) for features, column_indices in groups.items()
        }
        """An orthonormal basis for the regressors of each feature, and of each interaction."""
        self.main_effect_spans = {min(features): span for features, span in self.spans.items() if len(features) == 1}
        end_offsets = np.cumsum([span.shape[1] for span in self.spans.values()], dtype=int)
        self.span_indices = {
            key: np.arange(end - self.spans[key].shape[1], end)
            for key, end in zip(self.spans, end_offsets, strict=True)
        }
        """The indices of each span in `correlation_matrix`."""

    @cached_property
    def correlation_matrix(self) -> np.ndarray:
        """The correlations among the columns of `spans`, followed by the target."""
        stacked = np.column_stack([*self.spans.values(), self.target_direction])
        correlations = stacked.T @ stacked
        correlations[np.diag_indices_from(correlations)] += RIDGE
        return correlations

    def _select_features(self, indices: Sequence[int]) -> _PartialCorrelations:
        indices_by_feature = {index: self.span_indices[frozenset([index])] for index in indices} | {
            _TARGET_KEY: np.array([-1])
        }
        end_offsets, matrix_indices = (
            accumulate(map(len, indices_by_feature.values())),
            np.concatenate(list(indices_by_feature.values())),
        )
        slices = {
            index: slice(end - len(indices_by_feature[index]), end)
            for index, end in zip(indices_by_feature, end_offsets, strict=True)
        }
        return _PartialCorrelations(self.correlation_matrix[np.ix_(matrix_indices, matrix_indices)], slices)

    @cached_property
    def _column_indices_by_feature(self) -> dict[int, list[int]]:
        column_indices = defaultdict(list)
        for column_index, features in enumerate(self.column_to_features):
            for index in set(features):
                column_indices[index].append(column_index)
        return column_indices

    def compute_marginal_r_squared(self, index: int) -> tuple[float, float]:
        """Return the R² of feature `index` without other features, and its classical p-value."""
        column_indices = self._column_indices_by_feature[index]
        column_indices = [
            column_index for column_index in column_indices if len(self.column_to_features[column_index]) == 1
        ] or column_indices
        if index in self.main_effect_spans and len(column_indices) == self.main_effect_spans[index].shape[1]:
            r_squared, df = (
                float(np.sum((self.target_direction @ self.main_effect_spans[index]) ** 2)),
                len(column_indices),
            )
        else:  # some of its regressors were dropped as collinear with other features, and count here
            columns = self.solution.r_factor[1:, column_indices]
            coefficients, _, rank, _ = np.linalg.lstsq(columns, self.target_direction, rcond=1e-9)
            r_squared, df = float(self.target_direction @ columns @ coefficients), max(int(rank), 1)
        df += self.absorbed_dfs.get(index, 0)
        residual_df = max(self.observation_count - df - 1, 1)
        return r_squared, float(
            special.fdtrc(df, residual_df, r_squared / df / max(1 - r_squared, 1e-300) * residual_df)
        )

    @cached_property
    def _inverse_factor_rows(self) -> dict[int, np.ndarray]:
        """For each feature, its rows of the inverse triangular factor of the correlations among the main effects."""
        if not self.main_effect_spans:
            return {}
        stacked = np.hstack(list(self.main_effect_spans.values()))
        rows = invert_triangular(
            compute_r_factor(stacked) if np.tril(stacked, -1).any() else stacked[: stacked.shape[1]]
        )
        end_offsets = np.cumsum([span.shape[1] for span in self.main_effect_spans.values()])
        return dict(zip(self.main_effect_spans, np.split(rows, end_offsets[:-1]), strict=True))

    def compute_vif(self, index: int) -> tuple[float, float]:
        """Return Fox and Monette's generalized VIF, and its per-coefficient root, which is comparable to a VIF."""
        if index not in self.main_effect_spans:
            return np.nan, np.nan
        rows = self._inverse_factor_rows[index]
        log_vif = 2 * np.log(np.abs(np.diag(compute_r_factor(rows.T))) if len(rows) > 1 else np.linalg.norm(rows)).sum()
        return float(np.exp(log_vif)), float(np.exp(log_vif / len(rows)))

    @cached_property
    def _similarity(self) -> np.ndarray:
        """For each pair of features, their partial correlation plus the R² of the first on the second."""
        widths = np.array([span.shape[1] for span in self.main_effect_spans.values()])
        offsets = np.cumsum(widths) - widths

        def sum_squares_by_feature(matrix: np.ndarray) -> np.ndarray:
            if len(offsets) == len(matrix):
                return matrix**2
            return np.add.reduceat(np.add.reduceat(matrix**2, offsets), offsets, axis=1)

        precision = np.vstack([rows / np.linalg.norm(rows) for rows in self._inverse_factor_rows.values()])
        matrix_indices = np.concatenate([self.span_indices[frozenset([index])] for index in self.main_effect_spans])
        r_squared = (
            sum_squares_by_feature(self.correlation_matrix[np.ix_(matrix_indices, matrix_indices)]) / widths[:, None]
        )
        return np.sqrt(sum_squares_by_feature(precision @ precision.T)) + r_squared

    def find_partners(self, index: int) -> tuple[list[int], list[int]]:
        """Return the few features that explain most of the collinearity of `index`, and other correlated ones."""
        features = list(self.main_effect_spans)
        distances = -self._similarity[features.index(index)]
        nearest = np.sort(
            np.argpartition(distances, min(2 * SHORTLIST_SIZE, len(distances) - 1))[: 2 * SHORTLIST_SIZE + 1]
        )
        ranked = [
            features[position]
            for position in nearest[np.argsort(distances[nearest], kind="stable")]
            if features[position] != index
        ]
        conditional = unconditional = self._select_features([index, *ranked])
        candidates, selected, explained = ranked[:SHORTLIST_SIZE], list[int](), 0.0
        required = min(
            1 - 1 / thresholds.INSEPARABLE_VIF, 0.95 * unconditional.compute_joint_r_squared(index, candidates)
        )
        while candidates and (not selected or explained < required):
            selected.append(best := max(candidates, key=partial(conditional.compute_r_squared, index)))
            candidates.remove(best)
            explained, conditional = (
                explained + conditional.compute_r_squared(index, best),
                conditional.partial_out(best),
            )
        r_squared = {
            other: unconditional.compute_r_squared(index, other)
            for other in ranked[: 2 * SHORTLIST_SIZE]
            if other not in selected
        }
        secondary = [other for other in r_squared if r_squared[other] > thresholds.MIN_PARTNER_R_SQUARED]
        return selected, sorted(secondary, key=r_squared.__getitem__, reverse=True)

    def find_confounders(self, index: int, others: Iterable[int]) -> list[int]:
        """Return the features among `others` that explain the marginal association of `index` with the target."""
        if index not in self.main_effect_spans:
            return []
        candidates, selected = (
            list(
                islice(
                    (other for other in others if other in self.main_effect_spans and other != index), SHORTLIST_SIZE
                )
            ),
            list[int](),
        )
        conditional = self._select_features([index, *candidates])
        partial_r_squared = marginal_r_squared = conditional.compute_r_squared(_TARGET_KEY, index)
        while candidates and partial_r_squared > marginal_r_squared / 4 and len(selected) < 3:
            best_r_squared, best = min(
                (conditional.partial_out(other).compute_r_squared(_TARGET_KEY, index), other) for other in candidates
            )
            if best_r_squared > 0.8 * partial_r_squared:
                break
            partial_r_squared, conditional = best_r_squared, conditional.partial_out(best)
            selected.append(candidates.pop(candidates.index(best)))
        return selected
