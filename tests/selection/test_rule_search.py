import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, softmax

import polymnlogit
from polymnlogit import LogicalLogit, PolyMNLogit, SeparationWarning, datasets, select_rules
from polymnlogit.models.results import fitted_of
from polymnlogit.selection.rules import search
from polymnlogit.selection.rules.structures import Node, RuleStructure
from polymnlogit.training.folds import checked_folds

FORMULA = "y ~ x1 + x2"
TRIANGLE = {1: "u & v & w", 0: "else"}


def drawn(chances, n_rows, seed=0):
    """Labels with the probabilities `chances(x1, x2)`."""
    rng = np.random.default_rng(seed)
    x1, x2 = rng.uniform(-2.5, 2.5, (2, n_rows))
    y = (rng.random(n_rows) > np.cumsum(chances(x1, x2), axis=0)[:-1]).sum(axis=0)
    return pd.DataFrame({"x1": x1, "x2": x2, "y": y})


def triangle(x1, x2):
    sides = [1 - x1 * np.cos(t) - x2 * np.sin(t) for t in np.radians([10, 125, 250])]
    inside = expit(6 * np.array(sides)).prod(axis=0)
    return [1 - inside, inside]


DATA = drawn(triangle, 800)


@pytest.fixture(scope="module")
def found():
    return select_rules(FORMULA, DATA, max_gates=4)


def test_a_planted_triangle_gets_the_fit_that_its_rules_have_by_hand(found):
    by_hand = LogicalLogit.from_formula(FORMULA, DATA, rules=TRIANGLE).fit()
    assert found.rules == {0: "else", 1: "g1 & g2 & g3"}
    assert found.best.llf == pytest.approx(by_hand.llf, abs=1e-6)
    assert found.table.bic.is_monotonic_increasing and found.table.index[0] == found.name
    assert found.table.bic[found.name] == pytest.approx(by_hand.bic)


def test_the_rival_is_the_polynomial_softmax(found):
    cubic = PolyMNLogit.from_formula("y ~ poly(x1, x2, 3)", DATA).fit()
    row = found.table.loc["softmax of degree 3"]
    assert (row.gates, row.parameters, row.bic) == (0, 10, pytest.approx(cubic.bic))


def test_every_summary_says_that_its_p_values_ignore_the_search(found):
    for results in found.fits.values():
        assert "take no account of that" in " ".join(str(results.summary()).split())


def test_a_selection_survives_pickling_and_its_best_fit_saving(found, tmp_path):
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
    found.best.save(tmp_path / "best.zip")
    loaded = polymnlogit.load(tmp_path / "best.zip")
    pd.testing.assert_frame_equal(loaded.predict(DATA), found.best.predict(DATA))


def test_the_plot_names_each_gate_on_its_own_line(found):
    ax = Figure().subplots()
    assert found.plot(ax=ax) is ax.figure
    places = pd.DataFrame([text.get_position() for text in ax.texts], columns=["x1", "x2"])
    assert [text.get_text() for text in ax.texts] == ["g1", "g2", "g3"]
    np.testing.assert_allclose(np.diag(found.best.predict(places, which="gate")), 0.5, atol=1e-6)


def test_the_printed_inequalities_are_the_gates_even_far_from_zero():
    data = DATA.assign(x1=DATA.x1 + 2000, x2=DATA.x2 * 1e3 - 5e6)
    chosen = select_rules(FORMULA, data, max_gates=3)
    assert "1 if g1 and g2 and g3" in repr(chosen) and "0 otherwise" in repr(chosen)
    for gate, is_on in (chosen.best.predict(which="gate") > 0.5).items():
        text = repr(chosen).split(f"  {gate} where ")[1].splitlines()[0]
        for digit in "0123456789":
            text = text.replace(f"{digit} x", f"{digit} * x")
        assert (data.eval(text) == is_on).mean() > 0.99


def test_a_gate_that_stands_for_wrong_labels_is_not_printed_as_a_boundary():
    data = drawn(lambda x1, x2: 0.1 + 0.8 * np.array(triangle(x1, x2)), 1500)
    chosen = select_rules(FORMULA, data, max_gates=4)
    assert chosen.name == "0 in 1 gate less 3 vs 1" and "g1 in every row" in repr(chosen)


def test_three_lines_gets_the_structure_of_the_report_and_one_warning():
    lines = datasets.three_lines(points=21)
    with pytest.warns(SeparationWarning, match="in the best fit") as warned:
        chosen = select_rules(FORMULA, lines)
    assert len(warned) == 1 and chosen.table.trouble["softmax of degree 2"] == "separation"
    assert chosen.rules == {"A": "g1 & ~g2", "B": "~g1 & g3", "C": "g2 & ~g3"}


def test_the_ring_is_found_and_a_refit_from_its_params_keeps_it():
    ring = datasets.quadrilaterals(points=31)
    chosen = select_rules(FORMULA, ring, max_gates=8, on_separation="ignore")
    assert chosen.rules[1] == "g1 & g2 & g3 & g4 & ~(g5 & g6 & g7 & g8)"
    assert (chosen.best.predict(which="class") == ring.y).all()
    ridge = chosen.best.model.fit(start_params=chosen.best.params, penalty="ridge", alpha=0.01)
    assert ridge.converged and (ridge.predict(which="class") == ring.y).mean() > 0.99


def test_a_union_is_found():
    def corners(x1, x2):
        one, other = expit(6 * (np.array([[x1, x2], [-x1, -x2]]) - 0.3)).prod(axis=1)
        return [(1 - one) * (1 - other), 1 - (1 - one) * (1 - other)]

    chosen = select_rules(FORMULA, drawn(corners, 2000), max_gates=4)
    assert chosen.table.query("gates > 0").index[0] == "1 in 2 gates or 2 vs 0"


def test_a_planted_tree_of_many_classes_is_found():
    def seven(x1, x2):
        root, left, right, a, b, c = expit(
            8 * np.array([x1, x2 - 1, x2 + 1, x1 + 1.2, x1 - 1.2, x2 - 0.4 * x1])
        )
        low, high = (1 - root) * (1 - left), root * right
        rest = [high * (1 - b), high * b * c, high * b * (1 - c)]
        return [(1 - root) * left, low * a, low * (1 - a), root * (1 - right), *rest]

    chosen = select_rules(FORMULA, drawn(seven, 1500))
    assert chosen.name == "(0 vs (1 vs 2)) vs (3 vs (4 vs (5 vs 6)))"
    assert "No regions were tried" in repr(chosen)


def test_rotations_reach_all_the_trees():
    chain = RuleStructure(tuple(Node(((k,), tuple(range(k + 1, 5)))) for k in range(4)))
    seen, last = set(), {chain}
    while last:
        seen |= last
        last = {other for tree in last for other in tree.rotations()} - seen
    assert len({tree.name("abcde") for tree in seen}) == len(seen) == 7 * 5 * 3


def test_a_tree_that_barely_leads_a_true_softmax_does_not_win():
    def weak(x1, x2):
        return softmax(0.3 * np.array([0 * x1, x1, x2]), axis=0)

    choices = [select_rules(FORMULA, drawn(weak, 400, seed), max_gates=2) for seed in range(4)]
    assert all(chosen.rules is None and chosen.best.model.formula == FORMULA for chosen in choices)
    assert any("gain by chance" in " ".join(repr(chosen).split()) for chosen in choices)


def test_frequencies_and_counts_are_repeated_rows():
    data = DATA[:400].assign(n=np.arange(400) % 3 + 1)
    counts = data.assign(no=data.n * (1 - data.y), yes=data.n * data.y)
    repeated, *others = (
        select_rules(FORMULA, data.loc[data.index.repeat(data.n)], max_gates=3),
        select_rules(FORMULA, data, max_gates=3, freq_weights="n"),
        select_rules("no + yes ~ x1 + x2", counts, max_gates=3),
    )
    for other in others:
        assert len(other.best.params) == 9 and other.best.bic == pytest.approx(repeated.best.bic)


def test_a_search_on_a_sample_is_finished_on_all_rows(found, monkeypatch):
    monkeypatch.setattr(search, "_MOST_ROWS", 400)
    assert select_rules(FORMULA, DATA, max_gates=3).best.llf == pytest.approx(found.best.llf)


def test_cross_validation_is_that_of_fits_to_the_other_rows():
    options = {"max_gates": 3, "criterion": "cv", "folds": 2, "rng": 3}
    searched = select_rules(FORMULA, DATA, **options)
    own = select_rules(FORMULA, DATA, {"mine": TRIANGLE}, **options)
    error = 0
    for held in checked_folds(fitted_of(own.best).data, 2, np.random.default_rng(3)):
        results = LogicalLogit.from_formula(FORMULA, DATA[~held], rules=TRIANGLE).fit()
        error += results.score(DATA[held])["log_loss"] * held.sum()
    assert own.table.cv_error["mine"] == pytest.approx(error, rel=1e-3)
    assert searched.table.cv_error["1 in 3 gates vs 0"] == pytest.approx(error, rel=1e-3)


def test_own_candidates_take_the_place_of_the_search():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        chosen = select_rules(FORMULA, DATA, [{1: "u & v", 0: "else"}, TRIANGLE])
    assert list(chosen.table.query("gates > 0").index) == ["candidate 1", "candidate 0"]
    assert chosen.rules == TRIANGLE


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"candidates": TRIANGLE}, TypeError, "list or a dict of sets of rules"),
        ({"candidates": []}, TypeError, "list or a dict of sets of rules"),
        ({"candidates": [{1: "u and v", 0: "else"}]}, ValueError, "'candidate 0' has faulty rules"),
        ({"candidates": {"softmax": TRIANGLE}}, ValueError, "rename it"),
        ({"max_gates": 0}, ValueError, "max_gates"),
        ({"max_gates": 21}, ValueError, "at most 20"),
        ({"criterion": "separating"}, ValueError, "criterion"),
        ({"offset": {1: "x1"}}, TypeError, "does not take 'offset'"),
    ],
)
def test_bad_arguments_are_named(options, error, words):
    with pytest.raises(error, match=words):
        select_rules(FORMULA, DATA, **options)


def test_a_dask_frame_is_refused():
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=2)
    with pytest.raises(NotImplementedError, match="select_rules is not available for a Dask"):
        select_rules(FORMULA, frame)
