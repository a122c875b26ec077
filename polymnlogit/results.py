"""The classes that fits and their commands return, for type annotations and `isinstance`.

A model or a command makes each of them. Their constructors are private.
"""

from polymnlogit.models.gsp.results import GSPResults
from polymnlogit.models.jndde.results import JNDDEResults
from polymnlogit.models.logical.gates import GateSeparation
from polymnlogit.models.logical.results import LogicalLogitResults
from polymnlogit.models.logit.path import PenaltyPath
from polymnlogit.models.logit.results import PolyMNLogitResults, PooledResults
from polymnlogit.models.ordinal.results import OrdinalResults
from polymnlogit.postestimation.delta.results import DeltaResults
from polymnlogit.postestimation.densities.results import ClassDensities
from polymnlogit.postestimation.diagnostics.goodness import GoodnessOfFit
from polymnlogit.postestimation.diagnostics.influence import Influence
from polymnlogit.postestimation.margins.results import Margins
from polymnlogit.postestimation.odds_ratios.results import OddsRatios
from polymnlogit.postestimation.separation.report import Separation
from polymnlogit.prediction.results import PredictionResults
from polymnlogit.reports.summary import Summary
from polymnlogit.selection.degree import DegreeSelection
from polymnlogit.selection.rules.results import RuleSelection
from polymnlogit.selection.table import JournalTable

__all__ = [
    "ClassDensities",
    "DegreeSelection",
    "DeltaResults",
    "GSPResults",
    "GateSeparation",
    "GoodnessOfFit",
    "Influence",
    "JNDDEResults",
    "JournalTable",
    "LogicalLogitResults",
    "Margins",
    "OddsRatios",
    "OrdinalResults",
    "PenaltyPath",
    "PolyMNLogitResults",
    "PooledResults",
    "PredictionResults",
    "RuleSelection",
    "Separation",
    "Summary",
]
