"""`subset` as a condition in text."""

import pytest
from families.cases import DATA
from numpy.testing import assert_allclose

from polymnlogit import PolyMNLogit, SurveyDesign

ROWS = DATA.assign(
    **{"in use": DATA.w > 1, "visits": DATA.times.astype("Int64").mask(DATA.w < 0.7)}
)


def fit(subset, data=ROWS, **options):
    return PolyMNLogit.from_formula("y ~ x", data, subset=subset, **options).fit()


@pytest.mark.parametrize(
    ("text", "mask"),
    [
        ("1.5 < z <= 3 and is_a in ['A', 'other']", (ROWS.z > 1.5) & (ROWS.z <= 3)),
        ("in use", ROWS.w > 1),
        ("not `in use` or z > 3", (ROWS.w <= 1) | (ROWS.z > 3)),
        ("visits > 1", (ROWS.times > 1) & (ROWS.w >= 0.7)),
    ],
)
def test_a_condition_makes_the_subpopulation_of_its_mask(text, mask):
    design = SurveyDesign(weights="w", strata="stratum", psu="psu")
    assert_allclose(fit(text, survey=design).bse, fit(mask, survey=design).bse)


def test_a_condition_works_on_dask():
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    with dask.config.set(scheduler="sync"):
        assert_allclose(fit("z > 2", dd.from_pandas(DATA, 2)).params, fit(ROWS.z > 2).params)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agee > 2", "cannot be evaluated.*agee"),
        ("z >", "cannot be evaluated"),
        ("z > @text", "cannot be evaluated"),
        ("adult", "subset: .*'adult'"),
        ("z + 1", "True or False"),
        ("z", "True or False"),
        ("z = 2", "True or False"),
    ],
)
def test_what_is_no_condition_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        fit(text)
    assert ROWS.z.equals(DATA.z)
