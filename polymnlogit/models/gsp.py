"""The generalized softmax perceptron."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import CollinearityWarning, ConvergenceWarning

from polymnlogit.design import recipe
from polymnlogit.design.identification import describe_omitted, identified_map
from polymnlogit.design.notices import warn
from polymnlogit.design.sample import Sample
from polymnlogit.inference import covariance
from polymnlogit.models import subclasses as shared
from polymnlogit.models.base import ClassModel
from polymnlogit.models.gsp_results import GSPFit, GSPResults
from polymnlogit.models.saving import stored_as
from polymnlogit.models.separation import SeparationWarning
from polymnlogit.numerics import gsp
from polymnlogit.numerics.blocks import Array, Block
from polymnlogit.numerics.gsp_costs import Cost, GeneralCost, cross_entropy, quadratic
from polymnlogit.numerics.linear import inverse_root, triangular_root
from polymnlogit.numerics.mixture_newton import MAX_PARAMETERS, Descent, inverse_factor
from polymnlogit.numerics.mixture_subclasses import Subclasses

_COSTS = {"cross-entropy": cross_entropy, "quadratic": quadratic}

_DIVERGED = (
    "the weights diverge: some subclass splits rows off perfectly or vanishes, so the cost has no "
    "minimum. The coefficients are where the fit stopped and have no standard errors, and "
    "predictions near 0 or 1 are overconfident. Use fewer subclasses or terms, or JNDDE"
)


@stored_as("GSP")
class GSP(ClassModel):
    """Generalized softmax perceptron: a class's probability is a sum over its subclasses.

    Parameters
    ----------
    endog, exog, weights, freq_weights, var_weights, missing
        As for `PolyMNLogit`. No intercept is added to `exog`.
    subclasses : int or dict
        The subclasses of every class, or ``{class: number}``, where the others have one.

    Examples
    --------
    >>> import numpy as np, pandas as pd, polymnlogit
    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    >>> df = pd.DataFrame({"a": a, "b": b, "y": a * b + noise / 2 > 0})
    >>> res = polymnlogit.GSP.from_formula("y ~ a + b", df, subclasses=2).fit(rng=0)
    >>> res.predict({"a": [1, 1, -1], "b": [1, -1, -1]}, which="class").tolist()
    [True, False, True]
    """

    _specification: Subclasses

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        subclasses: int | Mapping[Any, int] = 2,
        weights: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "raise",
    ) -> None:
        kinds = {"weights": weights, "freq_weights": freq_weights, "var_weights": var_weights}
        self._read(recipe.from_arrays(endog, exog, missing=missing, **kinds))
        self._specify(subclasses)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        drop_cols: Any = None,
        *,
        subclasses: int | Mapping[Any, int] = 2,
        weights: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "drop",
        engine: str | None = None,
        eval_env: Any = None,
    ) -> GSP:
        """Make the model from any formula that `PolyMNLogit.from_formula` takes."""
        kinds = {"weights": weights, "freq_weights": freq_weights, "var_weights": var_weights}
        options: Any = {"missing": missing, "engine": engine, "eval_env": eval_env, **kinds}
        model = cls._blank()
        model._read(recipe.from_formula(formula, data, subset, drop_cols, **options))
        model._specify(subclasses)
        return model

    def _specify(self, subclasses: Any) -> None:
        self._sample.require_memory("GSP")
        self._specification = shared.read_subclasses(subclasses, self._facts)
        size = (len(self._subclasses) - 1) * len(self._facts.design.side_columns(0))
        if not 0 < size <= MAX_PARAMETERS:
            raise ValueError(
                f"the GSP would have {size:,} coefficients; it takes from 1 to "
                f"{MAX_PARAMETERS:,}. Change the terms or subclasses"
            )

    @property
    def _subclasses(self) -> Subclasses:
        return self._specification

    def fit(
        self,
        *,
        cost: str | Callable[[float], float] = "cross-entropy",
        n_starts: int = 10,
        rng: Any = 0,
        maxiter: int = 300,
        tol: float = 1e-12,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        disp: bool | None = None,
        n_jobs: int | None = None,
    ) -> GSPResults:
        """Minimise the cost from several random starts, and keep the best.

        Parameters
        ----------
        cost : {"cross-entropy", "quadratic"} or callable
            A function g, positive on (0, 1), gives the cost Σ ∫ g(a) (a − target) da, from the
            target to the output. g = 1 is the quadratic cost, and g = 1/a the cross-entropy.
        n_starts : int
        rng : int, numpy.random.Generator or None
            The seed of the starts.
        maxiter : int
            The most Newton iterations of each start.
        tol : float
            A start stops once a step would gain less than this for each unit of weight.
        cov_type, cov_kwds, disp, n_jobs
            As in `PolyMNLogit.fit`. Costs other than the cross-entropy default to "HC0".
        """
        search = shared.Search(n_starts, maxiter, tol, disp, n_jobs)
        name, function, unit = _read_cost(cost)
        robust = self._facts.has_sampling_weights or function is not cross_entropy
        request = covariance.read_request(cov_type, cov_kwds, robust)
        if request.kind == "nonrobust" and function is not cross_entropy:
            raise ValueError("cov_type='nonrobust' holds only for the cross-entropy; use 'HC0'")
        with search.running() as advance:
            problem = _Problem(self._sample, self._subclasses, function)
            found = gsp.fit(
                problem.perceptron,
                n_starts,
                shared.generator(rng),
                tol=tol,
                maxiter=maxiter,
                advance=advance,
            )
            core = problem.conclude(found, unit, request)
            return GSPResults(self, GSPFit(core, name, problem.perceptron.shares(found.params)))


def _read_cost(cost: Any) -> tuple[str, Cost, float]:
    """The cost's name, its function, and the factor that was taken out of it."""
    if not callable(cost):
        return cost, _COSTS[shared.one_of(cost, "cost", list(_COSTS))], 1.0
    points = GeneralCost.points
    g = np.array([cost(point) for point in points], dtype=float).reshape(points.shape)
    # Zero is let through at the ends, where a positive function may underflow.
    bad = ~np.isfinite(g) | (g < 0) | (g == 0) & (np.abs(points - 0.5) < 0.49)
    if bad.any():
        at = np.flatnonzero(bad)[np.abs(points[bad] - 0.5).argmin()]
        raise ValueError(
            f"cost gives {g[at]:g} at {points[at]:.3g}; it must be finite and positive on (0, 1)"
        )
    unit = float(np.interp(0.5, points, g))  # so that the tolerances do not depend on g's scale
    return "general", GeneralCost(g / unit), unit


class _Problem:
    """The rows in an orthonormal basis for the columns that they identify, and the way back."""

    def __init__(self, sample: Sample, subclasses: Subclasses, cost: Cost) -> None:
        self.sample, self.n_classes = sample, len(subclasses.counts)
        slots = shared.slots_of(sample.facts, subclasses)
        self.parameters = identified_map(sample, len(subclasses), slots)
        rows = Block.concatenate(sample.blocks.collect())
        width, rank = len(rows.features), self.parameters.size // (len(subclasses) - 1)
        kept = self.parameters.working.matrix[width : 2 * width, :rank].T  # alike in all subclasses
        mass = rows.weighted(rows.targets(self.n_classes)).sum(axis=0)
        self.total = mass.sum()
        inverse = inverse_root(
            triangular_root((kept @ rows.features * np.sqrt(mass / self.total)).T)
        )
        self.basis = inverse.T @ kept
        self.back = np.kron(np.eye(len(subclasses) - 1), inverse)
        self.perceptron = gsp.Perceptron(subclasses, cost, self._encode(rows))

    def _encode(self, block: Block) -> Block:
        return Block(self.basis @ block.features, block.weighted(block.targets(self.n_classes)))

    def conclude(
        self, found: gsp.Solution, unit: float, request: covariance.Request
    ) -> shared.SubclassFit:
        """The fit in the model's parameters, with its covariance. This warns of what went wrong."""
        cautions, factor = [], None
        if self.parameters.omitted:
            cautions.append(describe_omitted(self.sample.facts.design, self.parameters))
            warn(cautions[-1], CollinearityWarning)
        if found.diverged:
            cautions.append(_DIVERGED)
            warn(cautions[-1], SeparationWarning)
        elif not found.descent.converged:
            cautions.append(shared.not_converged(found.descent))
            warn(cautions[-1], ConvergenceWarning)
        elif (factor := self._factor(found.params, request)) is None:
            cautions.append(shared.NOT_REGULAR)
        scale = self.total * unit
        return shared.SubclassFit(
            self.parameters,
            shared.estimate_of(self.back @ found.params, factor),
            Descent(
                "diverged" if found.diverged else found.descent.reason,
                found.descent.history * [scale, scale, 1],
            ),
            found.costs * scale,
            found.agreeing,
            request.kind,
            tuple(cautions),
        )

    def _factor(self, params: Array, request: covariance.Request) -> Array | None:
        perceptron = self.perceptron
        hessian = perceptron.derivatives(params).hessian
        factor = inverse_factor(hessian * self.total, perceptron.complete_information(params))
        if factor is None:
            return None

        def scores(block: Block) -> Array:
            return replace(perceptron, block=self._encode(block)).scores(params)

        return self.back @ covariance.sandwich(request, self.sample, scores, factor, len(params))[0]
