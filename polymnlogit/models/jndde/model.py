"""Joint network and data density estimation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polymnlogit.common.arguments import generator, one_of, whole_number
from polymnlogit.covariance.registry import read_covariance
from polymnlogit.models import subclasses as shared
from polymnlogit.models.base import ClassModel
from polymnlogit.models.jndde.fitting import Problem, linear_axes
from polymnlogit.models.jndde.results import JNDDEResults
from polymnlogit.models.options import Search
from polymnlogit.models.saving import saved_as
from polymnlogit.numerics.mixtures.gaussian import COVARIANCES, VARIANCE_FLOOR, Shape
from polymnlogit.numerics.mixtures.joint import Fitter
from polymnlogit.numerics.mixtures.joint_family import Family
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.optimize.nonconvex import MAX_PARAMETERS
from polymnlogit.storage.schema import stored_as
from polymnlogit.training import inputs
from polymnlogit.training.data import DataInfo, ModelState
from polymnlogit.training.inputs import ModelInputs
from polymnlogit.training.preparation import prepare

# The batch fit goes on to rounding; the stochastic rule, to well within its own noise.
_TOLERANCES = {"batch": 1e-10, "sgd": 1e-4}


@stored_as("JNDDESpecification")
@dataclass(frozen=True)
class _Specification:
    subclasses: Subclasses
    n_components: int
    covariance: str

    def family(self, info: DataInfo, floor: float) -> Family:
        shape = Shape(self.covariance, floor)
        return Family(len(linear_axes(info)), self.n_components, self.subclasses, shape)


@saved_as("JNDDE")
class JNDDE(ClassModel):
    """A linear GSP and class densities that agree with it, fitted by their joint likelihood.

    Each subclass's density is one central Gaussian mixture, tilted by the subclass's exponent.
    A row whose outcome is missing is unlabelled: it informs the densities.

    Parameters
    ----------
    endog, weights, freq_weights, var_weights, missing
        As for `PolyMNLogit`.
    exog : array_like
        The numeric variables. A column of ones is optional, as every subclass has an intercept.
    subclasses : int or dict
        The subclasses of every class, or ``{class: number}``, where the others have one.
    n_components : int
        The Gaussians in the central mixture.
    covariance : {"full", "diagonal", "spherical"}
        Their covariances. Only "spherical" depends on the variables' units.

    Examples
    --------
    >>> import polymnlogit
    >>> iris = polymnlogit.datasets.load("iris")
    >>> few = iris.assign(species=iris.species.where(iris.index % 10 == 0))  # 5 labels a class
    >>> model = polymnlogit.JNDDE.from_formula(
    ...     "species ~ petal_length + petal_width", few, subclasses=1
    ... )
    >>> int((model.fit().predict(iris, which="class") == iris.species).sum())
    145
    """

    _state: ModelState[_Specification]

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        subclasses: int | Mapping[Any, int] = 2,
        n_components: int = 1,
        covariance: str = "full",
        weights: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "raise",
    ) -> None:
        kinds = {"weights": weights, "freq_weights": freq_weights, "var_weights": var_weights}
        plan = inputs.from_arrays(endog, exog, missing=missing, unlabelled=True, **kinds)
        if () not in plan.right_sides[0]:
            plan = replace(plan, right_sides=(((), *plan.right_sides[0]),))
        self._state = _specified(plan, subclasses, n_components, covariance)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        drop_cols: Any = None,
        *,
        subclasses: int | Mapping[Any, int] = 2,
        n_components: int = 1,
        covariance: str = "full",
        weights: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "drop",
        engine: str | None = None,
        eval_env: Any = None,
    ) -> JNDDE:
        """Make the model from a sum of numeric columns, such as ``"y ~ x1 + x2"``."""
        kinds = {"weights": weights, "freq_weights": freq_weights, "var_weights": var_weights}
        options: Any = {"missing": missing, "engine": engine, "eval_env": eval_env, **kinds}
        plan = inputs.from_formula(formula, data, subset, drop_cols, unlabelled=True, **options)
        return cls._from_state(_specified(plan, subclasses, n_components, covariance))

    def fit(
        self,
        *,
        method: str = "batch",
        n_starts: int = 10,
        rng: Any = 0,
        maxiter: int = 300,
        tol: float | None = None,
        variance_floor: float = VARIANCE_FLOOR,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        disp: bool | None = None,
        n_jobs: int | None = None,
    ) -> JNDDEResults:
        """Maximise the joint likelihood from several random starts, and keep the best.

        Parameters
        ----------
        method : {"batch", "sgd"}
            Newton's method on all rows, or the stochastic gradient rule on 64 at a time.
        n_starts : int
        rng : int, numpy.random.Generator or None
            The seed of the starts and of the stochastic rule.
        maxiter : int
            The most Newton iterations, or rounds of 20 stochastic steps, of each start.
        tol : float, optional
            The least gain worth having, for each unit of weight: 1e-10, or 1e-4 for "sgd".
        variance_floor : float
            The least variance of a component in any direction, as a share of the data's.
        cov_type, cov_kwds, disp, n_jobs
            As in `PolyMNLogit.fit`.
        """
        one_of(method, "method", list(_TOLERANCES))
        tol = _TOLERANCES[method] if tol is None else tol
        search = Search(n_starts, maxiter, tol, disp, n_jobs)
        if not (isinstance(variance_floor, float | np.floating) and 1e-10 <= variance_floor < 1):
            raise ValueError(f"variance_floor is {variance_floor!r}; give from 1e-10 to below 1")
        covariance = read_covariance(cov_type, cov_kwds, robust=self._info.has_sampling_weights)
        with search.running() as advance:
            family = self._state.specification.family(self._info, float(variance_floor))
            problem = Problem(self._state.data, family)
            fitter = Fitter(
                problem.family,
                generator(rng),
                tol,
                maxiter,
                method == "sgd",
                advance=advance,
            )
            return JNDDEResults(self, problem.solve(fitter, n_starts, covariance))


def _specified(
    plan: ModelInputs, subclasses: Any, n_components: Any, covariance: Any
) -> ModelState[_Specification]:
    data = prepare(plan)
    data.require_memory("JNDDE")
    chosen = _Specification(
        shared.read_subclasses(subclasses, data.info),
        whole_number(n_components, "n_components"),
        one_of(covariance, "covariance", COVARIANCES),
    )
    if n_components > data.info.n_rows:
        raise ValueError(f"n_components is {n_components:,}, more than the rows; use fewer")
    size = chosen.family(data.info, VARIANCE_FLOOR).size
    if size > MAX_PARAMETERS:
        raise ValueError(
            f"the model would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}. Use "
            "covariance='diagonal', or fewer variables, subclasses or components"
        )
    return ModelState(data.info, chosen, data)
