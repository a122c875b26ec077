"""Running a JNDDE fit in standardised variables, and telling the user what happened."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions, listing
from polymnlogit.covariance.base import Covariance, CovarianceResult, EstimatingEquations
from polymnlogit.covariance.scores import Scores
from polymnlogit.covariance.support import Support, support_of_features
from polymnlogit.design.axes import Variable
from polymnlogit.inference.estimate import Estimate, row_lengths
from polymnlogit.inference.record import Fit
from polymnlogit.models.fitting import warn_of_weak_errors
from polymnlogit.models.jndde.search import MOST_COMPONENTS, Found, Searcher
from polymnlogit.models.jndde.shares import absent_classes, look_collected_by_class
from polymnlogit.models.jndde.specification import LABELLINGS, JNDDEOptions, Specification
from polymnlogit.models.options import StartOptions
from polymnlogit.models.subclasses import (
    SINGULAR_INFORMATION,
    not_converged,
    result_of_search,
    subclass_structure,
)
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.softmax import Softmax
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.mixtures import joint
from polymnlogit.numerics.mixtures.gaussian import Mixture, Shape
from polymnlogit.numerics.mixtures.joint_choices import N_FOLDS
from polymnlogit.numerics.mixtures.joint_family import JointFamily, Network
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.optimize.nonconvex import Descent, regular_inverse_root
from polymnlogit.parameters.map import ParameterMap, build_map
from polymnlogit.penalties.base import Penalty, Unpenalised
from polymnlogit.postestimation.densities.command import density_variables, floor_caution
from polymnlogit.postestimation.densities.routes import Scaling, weighted_targets
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import DataInfo, TrainingData
from polymnlogit.training.folds import checked_folds

# Starts within this of each other, a row, ended at one optimum. The stochastic rule is noisier.
_SAME_OPTIMUM = {"batch": 1e-6, "sgd": 2e-3}
# Labels that say nothing may lose this much log-likelihood to their class shares by chance.
_OVERRULED = 3.0
# Unlabelled rows that give the shares and nothing else are the limit of a vanishing weight. This
# part of the labels' weight is near enough for the errors, and still far above rounding.
_VANISHING = 1e-6


@stored_as("JNDDEDetails")
@dataclass(frozen=True)
class JNDDEDetails:
    """What a JNDDE fit saves beside the record that every family has."""

    subclasses: Subclasses | None  # release 1 kept them in the model alone
    agreeing: int  # starts that ended where the best one did
    mixture: Mixture  # over the original variables, by (subclass, central component)
    llf_joint: float
    n_parameters: int
    floor_binds: bool
    unlabelled: float  # counted as `nobs` is
    shrinkage: float = 0.0
    unlabelled_weight: float = 1.0
    labelled: str = "random"
    share_errors: Array | None = None  # of the log odds of each class's share


@stored_as("CovarianceShrinkage")
@dataclass(frozen=True)
class CovarianceShrinkage(Penalty):
    """The prior on the Gaussians' covariances, as commands see it. The search applies it."""

    name = "shrinkage"
    shrinks = True


@stored_as("JNDDEFit")
def _from_format_2(core: Fit, method: str, **own: Any) -> Fit:
    details = JNDDEDetails(**core.details, **own)
    penalty = CovarianceShrinkage() if details.shrinkage else core.penalty
    return replace(core, method=method, penalty=penalty, details=details)


def linear_axes(info: DataInfo) -> list[Variable]:
    """The axis of each variable, if the formula is an intercept and a sum of numeric columns."""
    design, names = info.design, density_variables(info, "JNDDE")
    columns = [design.columns[at] for at in design.side_columns(0)]
    axes = {a.expression.column: a for a in design.axes if isinstance(a, Variable)}
    plain = {at for at, axis in enumerate(design.axes) if axis.expression.column is not None}
    terms = [c for c in columns if any(design.features[at] for at in c.expansion)]
    if odd := [c.name for c in terms if sum(c.powers.values()) != 1 or not set(c.powers) <= plain]:
        raise ValueError(
            f"JNDDE is linear in the data's own columns, and cannot take {listing(odd)}. Raise "
            "subclasses for curved boundaries, compute a transform as a column first, or use "
            "get_density() on a PolyMNLogit fit"
        )
    if len(terms) == len(columns) or len(terms) != len(names) or len(design.axes) != len(names):
        raise ValueError("JNDDE needs the intercept and each variable once, as in 'y ~ x1 + x2'")
    return [axes[name] for name in names]


class ScaledRows:
    """The rows in standardised variables, and the way back."""

    def __init__(self, data: TrainingData, specification: Specification) -> None:
        self.data, self.specification = data, specification
        design, axes = data.info.design, linear_axes(data.info)
        self._features = [design.features.index(((design.axes.index(a), 1),)) for a in axes]
        self._working = Scaling(*np.array([(axis.center, axis.scale) for axis in axes]).T)
        self._rows = Block.concatenate(data.blocks.collect())
        points, targets = self._read(self._rows)
        spherical = specification.covariance == "spherical"
        self.scaling = Scaling.of(points, targets.sum(axis=0), common=spherical)
        self.block = Block(self.scaling.apply(points), targets)

    def _read(self, block: Block) -> tuple[Array, Array]:
        points = self._working.undo(block.dense()[self._features])
        return points, weighted_targets(len(self.data.info.outcome.classes), block)

    def _to_features(self, n_subclasses: int) -> Array:
        """The matrix from the free rows (b, w) to all subclasses' coefficients of the features."""
        features, scaling = self.data.info.design.features, self.scaling
        one = np.zeros((len(features), 1 + len(self._features)))
        one[features.index(())] = np.r_[1, scaling.apply(self._working.centre[:, None])[:, 0]]
        one[self._features, 1:] = np.diag(self._working.scale / scaling.scale)
        return np.kron(np.eye(n_subclasses)[:, 1:], one)

    def _weighted(self, unlabelled_weight: float, block: Block) -> Block:
        points, targets = self._read(block)
        targets[-1] *= unlabelled_weight
        return Block(self.scaling.apply(points), targets)

    def _equations(
        self, family: JointFamily, network: Network, unlabelled_weight: float
    ) -> EstimatingEquations | None:
        """In the free natural parameters. None if their information is singular."""
        scaled = partial(self._weighted, self._weight_in_scores(family, unlabelled_weight))
        root = regular_inverse_root(*joint.information(family, network, scaled(self._rows)))
        if root is None:
            return None
        return EstimatingEquations(
            self.data, lambda block: joint.scores(family, network, scaled(block)), root
        )

    def _weight_in_scores(self, family: JointFamily, unlabelled_weight: float) -> float:
        if family.labelling.tells_shares:
            return unlabelled_weight
        totals = self.block.outcome.sum(axis=1)
        return max(unlabelled_weight, _VANISHING * min(totals[:-1].sum() / totals[-1], 1))

    def influence_on(self, gradients: Array, fit: Fit, subclasses: Subclasses) -> Scores:
        """As `Fitted.influence_on`, by the scores of the joint likelihood."""
        centre, scale = self.scaling.centre, self.scaling.scale
        mixture = fit.details.mixture.rescaled(-centre / scale, 1 / scale)
        network, shape = (
            Network.from_joint(mixture, subclasses),
            Shape(self.specification.covariance),
        )
        labelling = LABELLINGS[fit.details.labelled]
        family = JointFamily(len(centre), len(network.central), subclasses, shape, labelling)
        equations = self._equations(family, network, fit.details.unlabelled_weight)
        assert equations is not None  # or the fit would have had no errors
        to_working = self._to_features(len(subclasses))[list(fit.parameters.pivots)]
        root = equations.inverse_hessian_root
        weights = gradients @ to_working @ root[-len(to_working) :] @ root.T
        return lambda block: weights @ equations.scores(block)


class JNDDEProblem(ScaledRows):
    """The search for a fit to those rows, and its record."""

    def __init__(
        self, data: TrainingData, specification: Specification, request: JNDDEOptions
    ) -> None:
        super().__init__(data, specification)
        self.request = request
        if not (request.labelling.tells_shares or self.block.outcome[-1].any()):
            raise ValueError(
                "labelled='by_class' takes the classes' shares from the unlabelled rows, and there "
                "are none. Add rows whose outcome is missing, or weight the labelled rows to the "
                "true shares and use labelled='random'"
            )

    def find(
        self, search: StartOptions, advance: Callable[[float], None], covariance: Covariance
    ) -> Found:
        individuals = self.data.sample_size / self.block.outcome.sum()
        given = self.specification
        folds = partial(self._folds_of_clusters, covariance)
        return Searcher(self.block, individuals, given, self.request, search, advance, folds).run()

    def _folds_of_clusters(self, covariance: Covariance) -> Array | None:
        """Without clusters, the search deals out the labels of its own sample."""
        if (clusters := covariance.clusters(self.data)) is None:
            return None
        count = min(N_FOLDS, self.data.info.n_rows)
        return checked_folds(self.data, count, np.random.default_rng(0), clusters)

    def conclude(self, found: Found, covariance: Covariance) -> Fit:
        """The fit in the model's parameters, with its covariance. This warns of what went wrong."""
        best, family, total = found.best, found.family, found.block.outcome.sum()
        network, chosen = best.network.in_order(), max(found.ends, key=lambda end: end.merit)
        absent = (
            [] if family.labelling.tells_shares else absent_classes(self.data, self.block, network)
        )
        usable = best.descent.converged and not best.floored and not absent
        covariance = covariance.settled(self.data)
        computed = self._computed(covariance, found, network) if usable else None
        cautions = self._warn_of(found, absent)
        if usable and computed is None:
            cautions.note(SINGULAR_INFORMATION)
        if spikes := sum(end.objective < chosen.objective for end in found.ends):
            cautions.note(
                f"{spikes} of the starts reached a higher likelihood by shrinking a component to "
                "the variance floor, and were set aside"
            )
        self._note_choices(found, cautions)

        info, subclasses, prior = self.data.info, family.subclasses, family.shape.prior
        method = "sgd" if self.request.stochastic else "batch"
        objectives, shift = np.array([end.objective for end in found.ends]), self.scaling.log_volume
        parameters = build_map(
            info.design, len(subclasses), subclass_structure(info, subclasses).slots
        )
        to_working = self._to_features(len(subclasses))[list(parameters.pivots)]
        point = to_working @ network.coefficients[1:].ravel()
        cov_root = None if computed is None else to_working @ computed.root[-len(point) :]
        history = (best.descent.history + [shift, 0, 0]) * [total, total, 1]
        descent, starts = Descent(best.descent.reason, history), (shift + objectives) * total
        result = result_of_search(point, cov_root, descent, float(best.penalty * total), starts)
        estimate = Estimate(point, result.cov_root)
        if computed is not None and not computed.info.trusts_the_model:
            estimate = replace(estimate, support=self._support(covariance, parameters, subclasses))
            warn_of_weak_errors(cautions, self.data, parameters, estimate, computed.info)
        frequencies, unlabelled = self._rows.frequencies, self.block.outcome[-1] > 0
        details = JNDDEDetails(
            subclasses=subclasses,
            agreeing=int(np.sum(np.abs(objectives - chosen.objective) < _SAME_OPTIMUM[method])),
            mixture=network.joint.rescaled(self.scaling.centre, self.scaling.scale),
            llf_joint=float((best.loglike - shift) * total),
            n_parameters=len(family.free()),
            floor_binds=best.floored,
            unlabelled=float(
                (unlabelled if frequencies is None else frequencies[unlabelled]).sum()
            ),
            shrinkage=float(prior.weight / (1 + prior.weight)) if prior else 0.0,
            unlabelled_weight=found.unlabelled_weight,
            labelled=family.labelling.name,
            share_errors=None
            if computed is None
            else row_lengths(joint.log_odds_gradients(family, network) @ computed.root),
        )
        return Fit(
            parameters=parameters,
            result=result,
            estimate=estimate,
            totals=None,
            method=method,
            penalty=CovarianceShrinkage() if prior else Unpenalised(),
            covariance=covariance.info if computed is None else computed.info,
            cautions=cautions.texts,
            unseen=None,
            details=details,
            requested=covariance,
        )

    def _support(
        self, covariance: Covariance, parameters: ParameterMap, subclasses: Subclasses
    ) -> Support | None:
        """How many clusters or rows inform each coefficient, by their labelled rows."""
        counts = np.array(subclasses.counts)

        def shared_among_subclasses(block: Block) -> Block:
            targets = block.targets(len(counts)) / counts[:, None]
            return replace(block, outcome=targets[subclasses.owner])

        ways = [rows.map(shared_among_subclasses) for rows in covariance.pieces(self.data)]
        loss = Likelihood(Softmax(len(subclasses)), ways[0], parameters.working)
        return support_of_features(loss, ways, sampled=self.data.info.has_sampling_weights)

    def _computed(
        self, covariance: Covariance, found: Found, network: Network
    ) -> CovarianceResult | None:
        """The covariance of the free natural parameters, if their information is regular."""
        family, weight = found.family, found.unlabelled_weight
        if (equations := self._equations(family, network, weight)) is None:
            return None
        computed = covariance.compute(equations)
        if family.labelling.tells_shares or weight == 1 or not covariance.info.trusts_the_model:
            return computed
        # A weight w takes nothing from what rows say of the shares: their scores vary as w².
        squared = self._weighted(self._weight_in_scores(family, weight) ** 2, self._rows)
        root, middle = computed.root, joint.information(family, network, squared)[0]
        return computed._replace(root=equations.whitened.sandwich_root(root.T @ middle @ root))

    def _warn_of(self, found: Found, absent: list[Any]) -> Cautions:
        cautions, best, block = Cautions(), found.best, found.block
        if best.floored:
            floored = f"{floor_caution(self.request.floor)}, and there are no standard errors"
            if not self.request.shrinkage:
                floored += ". With few rows, try shrinkage='auto'"
            cautions.warn(floored, ConvergenceWarning)
        if not best.descent.converged:
            cautions.warn(
                not_converged(best.descent.reason, len(best.descent.history)), ConvergenceWarning
            )
        if (
            block.outcome[-1].any()
            and joint.label_gain(found.family, best.network, block) < -_OVERRULED
        ):
            cautions.warn(
                "the unlabelled rows have overruled the labels: the fit predicts the labelled rows "
                "worse than their class shares do. Its clusters are not the classes. Add "
                "subclasses or components, or use unlabelled_weight='auto'"
            )
        if absent:
            cautions.warn(
                f"the unlabelled rows show no sign of class {listing(absent)}. Its share is "
                "estimated at or near 0, and there are no standard errors. Add labels or "
                "unlabelled rows, or leave the class out"
            )
        if found.family.labelling.tells_shares and look_collected_by_class(
            self.data, self.block, best.network
        ):
            cautions.warn(
                "the labels look collected by class: the labelled rows have another mix of classes "
                "than the unlabelled ones, and pull the shares and probabilities toward it. If you "
                "chose how many rows of each class to label, use labelled='by_class'"
            )
        return cautions

    def _note_choices(self, found: Found, cautions: Cautions) -> None:
        given, shrinkage = self.specification, self.request.shrinkage
        if found.declined:
            wanted = dict(zip(self.data.info.outcome.classes, found.declined.counts, strict=True))
            cautions.note(
                f"BIC alone would take the subclasses {wanted}. On these few rows held-out labels "
                "did not bear them out, so each class has one"
            )
        if given.n_components is None:
            cautions.note(f"BIC chose the number of components, of at most {MOST_COMPONENTS}")
        if self.request.unlabelled_weight is None and self.block.outcome[-1].any():
            use = "were not used" if found.family.labelling.tells_shares else "gave only the shares"
            cautions.note(
                "held-out labels chose the weight of the unlabelled rows"
                if found.unlabelled_weight
                else f"the unlabelled rows {use}: held-out labels showed no clear gain"
            )
        if shrinkage:
            widened = ", and widened for the error of a small sample" * (shrinkage.share is None)
            cautions.note(
                f"the covariances are shrunk toward a diagonal one{widened}. So there are no p "
                "values, and the errors and intervals leave that bias out"
            )
