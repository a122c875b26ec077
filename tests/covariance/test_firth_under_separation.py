import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.tools.sm_exceptions import ValueWarning

import polymnlogit

ANES = polymnlogit.datasets.load("anes96")
DF = ANES.assign(rare=(ANES.vote == 0) & (ANES.index % 25 == 0), psu=np.arange(len(ANES)) % 40)


@pytest.mark.parametrize(
    ("model", "fit"),
    [
        ({}, {"cov_type": "HC0"}),
        ({}, {"cov_type": "bootstrap", "cov_kwds": {"n": 20}}),
        ({"survey": polymnlogit.SurveyDesign(psu="psu")}, {}),
    ],
)
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_robust_errors_of_a_cell_without_a_class_come_with_a_warning(model, fit):
    by_model = smf.polymnlogit("vote ~ rare", DF).fit(penalty="firth")
    with pytest.warns(ValueWarning, match="far too small"):
        robust = smf.polymnlogit("vote ~ rare", DF, **model).fit(penalty="firth", **fit)
    assert robust.bse.iloc[1] < by_model.bse.iloc[1] / 3
    assert "separated" in robust.summary().as_text()
    smf.polymnlogit("vote ~ age", DF, **model).fit(penalty="firth", **fit)  # no warning
