"""The models as scikit-learn classifiers."""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401  (new in 1.6)
except ImportError as error:
    raise ImportError(
        "polymnlogit.sklearn needs scikit-learn 1.6 or later: pip install scikit-learn"
    ) from error

from polymnlogit.sklearn.auto import AutoClassifier
from polymnlogit.sklearn.gsp import GSPClassifier
from polymnlogit.sklearn.jndde import JNDDEClassifier
from polymnlogit.sklearn.logit import PolyMNLogitClassifier

__all__ = ["AutoClassifier", "GSPClassifier", "JNDDEClassifier", "PolyMNLogitClassifier"]

# A pickle names its class's module, and only this one is promised to last.
for _name in __all__:
    globals()[_name].__module__ = __name__
