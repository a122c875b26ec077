"""Ridge and the elastic net with `shrink`, which leaves the other terms unpenalised."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import polymnlogit
from polymnlogit import PolyMNLogit, PolyOrdinal

DF = polymnlogit.datasets.load("anes96").assign(party=lambda d: d.PID // 3, g=lambda d: d.educ // 3)
GLMNET = json.loads((Path(__file__).parent / "elastic_reference" / "unshrunk.json").read_text())
SHRUNK = ["income", "selfLR", "TVnews", "popul"]
PENALTIES = ["ridge", "elastic_net"]


@pytest.mark.parametrize("case", GLMNET, ids=lambda case: str(list(case.values())[:3]))
def test_the_probabilities_are_glmnets_with_a_penalty_factor_of_zero(case):
    model = PolyMNLogit.from_formula(f"{case['outcome']} ~ age + educ + {'+'.join(SHRUNK)}", DF)
    net = {"penalty": "elastic_net", "l1_ratio": case["l1_ratio"], "grouped": case["grouped"]}
    for options in [net] if case["l1_ratio"] else [net, {"penalty": "ridge"}]:
        res = model.fit(alpha=15, shrink=SHRUNK, **options)
        assert_allclose(res.predict()[::240], case["probabilities"], atol=1e-6)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_a_huge_penalty_leaves_the_fit_of_the_other_terms(penalty, standardize):
    rest = "party ~ poly(age, 2) * C(g)"
    alone = PolyMNLogit.from_formula(rest, DF).fit()
    res = PolyMNLogit.from_formula(f"{rest} + selfLR + selfLR:age", DF).fit(
        penalty=penalty, alpha=1e14, shrink=["selfLR", "selfLR:age"], standardize=standardize
    )
    assert_allclose(res.predict(), alone.predict(), atol=1e-6)
    assert res.edf.sum() == pytest.approx(len(alone.params), abs=1e-3)
    assert "only on 'selfLR', 'selfLR:age'" in " ".join(str(res.summary()).split())


def test_ridge_does_so_in_ordinal_and_choice_models():
    prices = np.random.default_rng(0).normal(size=(3, len(DF)))
    data = DF.assign(**{f"price_{cls}": own for cls, own in enumerate(prices)})
    for model, terms, options in [
        (PolyOrdinal, "age + C(g)", {"nonparallel": ["age"]}),
        (PolyMNLogit, "age + price", {"varying": ["price"]}),
    ]:
        alone = model.from_formula(f"party ~ {terms}", data, **options).fit()
        whole = model.from_formula(f"party ~ {terms} + selfLR", data, **options)
        res = whole.fit(penalty="ridge", alpha=1e12, shrink="selfLR")
        assert_allclose(res.params[alone.params.index], alone.params, atol=1e-6)


@pytest.mark.parametrize(("n_rows", "form"), [(150, np.asarray), (600, sparse.csr_array)])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_on_wide_tables_the_scores_of_unshrunk_columns_are_zero(penalty, n_rows, form):
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(n_rows), rng.normal(size=(n_rows, 300)) * (rng.random((n_rows, 300)) < 0.4)]
    y = (x[:, 1:4] + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)
    model = PolyMNLogit(y, form(x))
    res = model.fit(penalty=penalty, alpha=12, shrink=model.exog_names[3:])
    scores = x.T @ (np.eye(3)[y] - np.asarray(res.predict()))
    assert np.abs(scores[:3]).max() < 1e-5 < 1 < np.abs(scores[3]).max()


@pytest.mark.filterwarnings("ignore:ridge has shrunk")
@pytest.mark.parametrize(
    ("penalty", "alpha"), [("ridge", "auto"), ("ridge", "cv"), ("elastic_net", "cv")]
)
def test_a_chosen_strength_leaves_them_alone_and_the_choice_is_saved(penalty, alpha):
    model = PolyMNLogit.from_formula("vote ~ age + TVnews + popul + income", DF)
    res = model.fit(penalty=penalty, alpha=alpha, shrink=pd.Index(["TVnews", "popul"]))
    assert res.edf[["age", "income"]].tolist() == pytest.approx([1, 1], abs=1e-3)
    scores = (res.resid_response[1] @ DF[["age", "TVnews"]]).abs()
    assert scores.age < 1e-3 < 0.1 < scores.TVnews
    res.save(file := io.BytesIO())
    assert str(polymnlogit.load(io.BytesIO(file.getvalue())).summary()) == str(res.summary())


def test_a_path_starts_from_the_unshrunk_terms_and_keeps_them():
    path = PolyMNLogit.from_formula("vote ~ TVnews + selfLR", DF).fit_path(shrink="selfLR")
    alone = PolyMNLogit.from_formula("vote ~ TVnews", DF).fit()
    assert_allclose(path.coef.iloc[0], [*alone.params, 0], atol=1e-6)
    assert_allclose(path.sparsest.params, path.coef.loc[path.sparsest_alpha], atol=1e-4)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(
    ("terms", "shrink", "message"),
    [
        ("age + I(2 * age) + selfLR", "selfLR", r"'I\(2 \* age\)' depends on other unpenalised"),
        ("I(vote * (age > 80)) + selfLR", "selfLR", "not in shrink separate the classes"),
        ("age * selfLR", "selfLR", "shrink has 'selfLR', but not an interaction"),
        ("age", [], "nothing to penalise"),
        ("age", "agee", "shrink names 'agee'"),
    ],
)
def test_what_has_no_estimate_is_refused(penalty, terms, shrink, message):
    with pytest.raises(ValueError, match=message):
        PolyMNLogit.from_formula(f"vote ~ {terms}", DF).fit(penalty=penalty, shrink=shrink)
