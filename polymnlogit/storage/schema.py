"""The names under which records and their fields are stored, in files and in pickles.

Stored names never change; classes and attributes may. A class takes its record's name with
`stored_as`. A field that an older file lacks gets its class's default, so a new field needs one.
"""

from __future__ import annotations

import copyreg
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

T = TypeVar("T", bound=Callable[..., Any])


def _fields(same: str = "", **renamed: str) -> dict[str, str]:
    """Attributes by stored name: those called alike, then `stored="attribute"`."""
    return {name: name for name in same.split()} | renamed


SCHEMA: dict[str, dict[str, str]] = {
    # The data and the design
    "Alternatives": _fields("classes varying available"),
    "Categorical": _fields("name levels shares", quantity="expression"),
    "Column": _fields("name expansion powers"),
    "Design": _fields(
        "scope predictors axes features columns unrepeatable alternatives", sides="right_sides"
    ),
    "Dropped": _fields("missing weightless missing_by_column undefined_by_term"),
    "Facts": _fields(
        "design outcome n_rows nobs dropped weight_kinds weight_scale offsets formula exog_names "
        "named_exog survey weight_columns offset_loadings n_forced"
    ),
    "Outcome": _fields("name classes dropped target_columns expressions"),
    "Predictor": _fields("typical low high levels is_date is_float32 may_be_missing"),
    "Quantity": _fields("name code kind column"),
    "Scope": _fields("constants imports objects object_names"),
    "Variable": _fields("name part center scale degree", quantity="expression"),
    "SparseRows": _fields("matrix"),
    # Surveys
    "Linearisation": _fields(
        "strata sizes fractions stratum_of_unit rows_are_psus lonely stage reached later_stages"
    ),
    "ReplicateWeights": _fields("method scales mse"),
    "SurveyDesign": _fields(
        "weights strata psu fpc lonely replicates method scale rscales rho mse"
    ),
    # Parts of any fit
    "CoefficientMap": _fields("matrix shift shape"),
    "Cone": _fields("basis pivots direction tie"),
    "CovarianceInfo": _fields(
        "kind label df notes use_t facts from_design design_trace draws pieces pooled_draws"
        " offers_jackknife"
    ),
    "RequestedCovariance": _fields("cov_type cov_kwds use_t imputations"),
    "ClusterNumbers": _fields("values"),
    "Seeds": _fields("values"),
    "DeferredRoot": _fields("compute"),
    "DenseRoot": _fields("values"),
    "NoRoot": _fields("n_parameters"),
    "PartialRoot": _fields("values"),
    "SparseRoot": _fields("values"),
    "Estimate": _fields("point cone floor support", factor="cov_root"),
    "Support": _fields("loadings shares n_pieces n_in_rarest"),
    "Extent": _fields("n_rows pairs empty_levels"),
    "ParameterMap": _fields("slots working pivots rows fixed omitted loadings"),
    "Totals": _fields("n_rows target_moments class_totals largest saturated fractional"),
    "Verdict": _fields("kind point loss cone", factor="cov_root"),
    "SharedRows": _fields("distinct which shifts"),
    "LogitFit": _fields(
        "parameters estimate totals method penalty covariance cautions unseen members details "
        "requested selection",
        maximum="result",
    ),
    "Selection": _fields("notes spoils_tests"),
    "Maximum": _fields(
        "point loss value converged stop history at_supremum flat starts",
        factor="cov_root",
        verdict="existence",
    ),
    "Structure": _fields("reference slots terms equalities tied loadings"),
    "OrdinalStructure": _fields(
        "reference slots terms equalities tied loadings kind link nonparallel"
    ),
    # Penalties
    "CovarianceShrinkage": _fields(),
    "Firth": _fields(),
    "Ridge": _fields("alpha standardize chosen_by edf shrink largest_bias"),
    "Unpenalised": _fields(),
    "ElasticNet": _fields("alpha l1_ratio grouped standardize cross_validated df_by_column shrink"),
    "SmoothTerm": _fields("name edf penalty std axis hypothesis spreads"),
    "LevelSpread": _fields("axis across along"),
    "Smooth": _fields("shrink strengths terms tuning left_out_loss shrinks_every_term"),
    "TermHypothesis": _fields("matrix shift own_prior"),
    "LevelsHypothesis": _fields("squares weights_sum weights_squares"),
    # Logical models
    "Gate": _fields("parameters n_rows", verdict="existence"),
    "Logic": _fields("rules", sides="right_sides"),
    "LogicalDetails": _fields("normalize gates"),
    # The GSP and JNDDE
    "Descent": _fields("reason history"),
    "GSPDetails": _fields("subclasses agreeing cost shares"),
    "JNDDEDetails": _fields(
        "subclasses agreeing mixture llf_joint n_parameters floor_binds unlabelled shrinkage "
        "unlabelled_weight labelled share_errors"
    ),
    "JNDDESpecification": _fields("subclasses n_components covariance"),
    "Mixture": _fields("log_weights means covariances"),
    "Subclasses": _fields("counts"),
    # What commands return, which only pickles hold
    "ClassDensities": _fields(fitted="_fitted", joint="_joint", origin="_origin"),
    "DegreeSelection": _fields("table degree best criterion"),
    "RuleSelection": _fields("table fits name criterion notes"),
    "Derived": _fields("estimates roots open validity support"),
    "Effects": _fields("values root open undefined still rough"),
    "JointDensity": _fields("mixture log_masses errors owner"),
    "Margins": _fields(
        "variables",
        fitted="_fitted",
        effects="_effects",
        options="_options",
        notes="_notes",
    ),
    "Origin": _fields("method n_components subclasses selection notes"),
    "PredictionResults": _fields(logits="_logits", errors="_errors", df="_df"),
    "Validity": _fields(
        "covariance residual_df sampling_weights fractional_targets penalised shrunk_by "
        "at_supremum separated pooled approximate_tests largest_bias n_pieces terms_chosen "
        "every_term_shrunk"
    ),
    "OddsComparison": _fields("variable values versus per_unit"),
    "OddsRatios": _fields("fitted pairs comparisons at values_given"),
    "PenaltyPath": _fields("table coef best_alpha sparsest_alpha model penalty"),
    "GoodnessOfFit": _fields("test tests observed expected notes"),
    "Influence": _fields("fitted leverage cooks_distance"),
    "DeltaResults": _fields("derived labels notes"),
    "MarginTable": _fields(
        "kind margeff_options notes",
        fitted="_fitted",
        labels="_labels",
        of_means="_of_means",
        derived="_derived",
        by_row="_by_row",
        tested="_tested",
        adjust="_adjust",
    ),
    "JournalTable": _fields("cells footer notes estimates stubs spans"),
}

# What builds each record from its attributes, named without any underscore.
RECORDS: dict[str, Any] = {}


def stored_as(name: str) -> Callable[[T], T]:
    """Let files and pickles hold a class as the record `name`, wherever the class may move."""

    def register(builder: T) -> T:
        RECORDS[name] = builder
        if isinstance(builder, type):
            copyreg.pickle(builder, lambda value: (restore, (name, stored_fields(name, value))))
        return builder

    return register


def stored_fields(name: str, value: object) -> dict[str, Any]:
    """A record's values by stored name. A field that the schema lacks keeps its own name."""
    stored = {attribute: field for field, attribute in SCHEMA.get(name, {}).items()}
    attributes: Iterable[str] = stored
    if dataclasses.is_dataclass(value):
        attributes = [field.name for field in dataclasses.fields(value) if field.init]
    return {stored.get(attribute, attribute): getattr(value, attribute) for attribute in attributes}


def arguments(name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Values by stored name, as the arguments of the record's class."""
    attributes = SCHEMA.get(name, {})
    return {attributes.get(field, field).lstrip("_"): value for field, value in fields.items()}


def restore(name: str, fields: Mapping[str, Any]) -> Any:
    """A record from its stored fields. Pickles name this function: it keeps its name and place."""
    if name not in RECORDS:
        raise ValueError(f"the pickle holds a {name!r} of a later release; upgrade polymnlogit")
    return RECORDS[name](**arguments(name, fields))
