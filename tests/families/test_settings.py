"""Summaries and functions in `at`, for every family."""

import pytest
from families.cases import CASES, DATA, fitted
from numpy.testing import assert_allclose


@pytest.mark.parametrize("name", CASES)
def test_a_rule_in_at_gives_the_margins_of_the_changed_table(name):
    res = fitted(name)
    rules = {"as is": "observed", "more": lambda z: 1.1 * z, "mean": "mean", "median": "median"}
    found = res.margins(at={"z": rules}).tidy().set_index("z")
    z = DATA["z"]
    for label, values in zip(rules, [z, 1.1 * z, z.mean(), z.median()], strict=True):
        expected = res.margins(data=DATA.assign(z=values)).tidy()
        for column in ("estimate", "std_err"):
            assert_allclose(found.loc[label, column], expected[column], rtol=1e-7)
