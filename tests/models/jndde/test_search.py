import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss

import polymnlogit
from polymnlogit import JNDDE, datasets

IRIS = datasets.load("iris")
AUTO = {"shrinkage": "auto", "unlabelled_weight": "auto", "n_starts": 3}


def clusters(centres, classes, rows, labelled=None):
    """Unit Gaussians in turn. Only the first rows have labels."""
    cluster = np.arange(rows) % len(centres)
    points = np.array(centres)[cluster] + np.random.default_rng(0).normal(size=(rows, 2))
    data = pd.DataFrame(points, columns=["a", "b"]).assign(y=np.array(list(classes))[cluster])
    return data.assign(y=data.y.where(data.index < (labelled or rows)))


@pytest.mark.parametrize("share", [0.2, 0.9])
def test_a_number_shrinks_the_pooled_covariance_toward_its_diagonal(share):
    results = JNDDE.from_formula("species ~ .", IRIS, subclasses=1).fit(shrinkage=share)
    x, groups = IRIS.drop(columns="species"), IRIS.groupby("species", observed=True)
    pooled = np.cov((x - groups.transform("mean")).T, ddof=0)
    shrunk = (1 - share) * pooled + share * np.diag(np.diag(pooled))
    logs = np.array([multivariate_normal(m, shrunk).logpdf(x) for m in groups.mean().to_numpy()])
    assert_allclose(results.predict(IRIS), softmax(logs, axis=0).T, atol=1e-8)
    assert_allclose(results.get_density().logpdf(IRIS), logs.T, atol=1e-6)
    assert results.shrinkage == pytest.approx(share)
    assert results.objective == pytest.approx(results.starts.min())
    assert results.objective == pytest.approx(results.history["error"].iloc[-1])
    assert results.bse.notna().all() and results.pvalues.isna().all()
    assert "P>|z|" not in str(results.summary())


def test_shrinkage_predicts_well_with_more_variables_than_rows_and_one_that_is_tied():
    rng, y = np.random.default_rng(0), np.arange(500) % 2
    data = pd.DataFrame(rng.normal(size=(500, 12)) + y[:, None]).add_prefix("x").assign(y=y)
    data["tied"] = np.where(data.index < 10, y, rng.random(500) < 0.1 + 0.8 * y)
    results = JNDDE.from_formula("y ~ .", data[:10], subclasses=1).fit(shrinkage="auto")
    assert results.converged and not results.floor_binds
    assert (results.predict(data, which="class") == y).mean() > 0.85


def test_automatic_shrinkage_does_not_depend_on_the_units():
    few = IRIS[::10]
    moved = few.assign(sepal_length=1e4 * few.sepal_length + 7)
    one, two = (
        JNDDE.from_formula("species ~ .", d, subclasses=1).fit(**AUTO) for d in (few, moved)
    )
    assert_allclose(one.predict(), two.predict(), atol=1e-8)


@pytest.mark.parametrize("weight", [0, 0.25])
@pytest.mark.filterwarnings("ignore:few rows inform")
def test_the_unlabelled_weight_is_a_weight_on_those_rows(weight):
    data = clusters([(0, 0), (2, 1)], "AB", 120, labelled=20)
    options = {"n_starts": 2, "cov_type": "HC0"}
    ours = JNDDE.from_formula("y ~ a + b", data, subclasses=1).fit(
        unlabelled_weight=weight, **options
    )
    weights = np.where(data.y.isna(), weight, 1)
    same = JNDDE.from_formula("y ~ a + b", data, subclasses=1, var_weights=weights).fit(**options)
    assert_allclose([ours.params, ours.bse], [same.params, same.bse], rtol=1e-6)
    assert ours.llf_joint == pytest.approx(same.llf_joint)
    assert ours.bic == pytest.approx(8 * np.log(20 + 100 * weight) - 2 * same.llf_joint)


def test_held_out_labels_take_unlabelled_rows_that_help():
    angles = np.arange(6) * np.pi / 3
    centres = 3 * np.column_stack([np.cos(angles), np.sin(angles)])
    data, new = clusters(centres, "ABCABC", 600, labelled=30), clusters(centres, "ABCABC", 3000)
    model = JNDDE.from_formula("y ~ a + b", data, subclasses=2)
    fits = model.fit(**AUTO), model.fit(**AUTO | {"unlabelled_weight": 0})
    using, without = (
        -(pd.get_dummies(new.y) * r.predict(new, which="log")).sum().sum() for r in fits
    )
    assert using < 0.9 * without


def test_clusters_that_are_not_the_classes_do_not_take_over():
    centres = [(-1, -5), (1, -5), (-1, 5), (1, 5)]
    data, new = clusters(centres, "ABAB", 800, labelled=24), clusters(centres, "ABAB", 800)
    results = JNDDE.from_formula("y ~ a + b", data, subclasses=1).fit(**AUTO)
    assert (results.predict(new, which="class") == new.y).mean() > 0.8


def test_unlabelled_rows_are_taken_on_few_labels_where_classes_lie_well_apart():
    x, y = load_wine(return_X_y=True)
    known = pd.Series(y).groupby(y).sample(4, random_state=0).reindex(range(len(y)))
    model = JNDDE(known, x, subclasses=1)
    fits = (model.fit(**AUTO | {"unlabelled_weight": w}, labelled="by_class") for w in ("auto", 0))
    using, without = (log_loss(y, results.predict()) for results in fits)
    assert using < without / 2


def test_held_out_labels_refuse_unlabelled_rows_that_would_chase_a_skew():
    data = clusters([(0, 0), (0.8, 0)], "AB", 800, labelled=40)
    data["b"] = np.exp(data.b)
    results = JNDDE.from_formula("y ~ a + b", data, subclasses=1).fit(**AUTO)
    alone = JNDDE.from_formula("y ~ a + b", data.dropna(), subclasses=1).fit(**AUTO)
    assert results.unlabelled_weight == 0
    assert_allclose(results.params, alone.params, rtol=1e-6)
    assert "unlabelled rows were not used" in str(results.summary())


def test_bic_gives_each_class_its_own_subclasses_and_they_are_saved(tmp_path):
    data = clusters([(-6, 0), (6, 0), (0, 6), (0, 0)], "AAAB", 160)
    model = JNDDE.from_formula("y ~ a + b", data, subclasses="bic")
    results = pickle.loads(pickle.dumps(model)).fit(**AUTO)
    assert results.subclasses == {"A": 3, "B": 1}
    results.save(tmp_path / "fit.zip", remove_data=True)
    loaded = polymnlogit.load(tmp_path / "fit.zip")
    assert str(loaded.summary()) == str(results.summary())
    assert_allclose(loaded.get_density().logpdf(data), results.get_density().logpdf(data))


def test_a_table_of_counts_makes_the_choices_of_its_individuals():
    data = clusters([(-4, 0), (4, 0), (0, 0)], "AAB", 90).round()
    counts = pd.crosstab([data.a, data.b], data.y).reset_index()
    rows = JNDDE.from_formula("y ~ a + b", data, subclasses="bic").fit(**AUTO)
    table = JNDDE.from_formula("A + B ~ a + b", counts, subclasses="bic").fit(**AUTO)
    assert table.subclasses == rows.subclasses == {"A": 2, "B": 1}
    assert_allclose([table.bic, table.shrinkage], [rows.bic, rows.shrinkage])


@pytest.mark.parametrize(("spread", "wanted"), [(1, 1), (5, 2)])
def test_bic_takes_a_second_component_only_for_heavy_tails(spread, wanted):
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    scale = np.where(rng.random(300) < 0.3, spread, 1)
    x = (y - 0.5) * 0.3 * scale**2 + scale * rng.normal(size=300)  # a tilt moves by the variance
    model = JNDDE(y, x[:, None], subclasses="bic", n_components="bic")
    results = model.fit(n_starts=3, tol=1e-5)
    assert (results.n_components, results.subclasses) == (wanted, {0: 1, 1: 1})


@pytest.mark.parametrize(
    "option",
    [{"shrinkage": 1}, {"shrinkage": "cv"}, {"unlabelled_weight": -1}, {"unlabelled_weight": None}],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} is"):
        JNDDE.from_formula("species ~ .", IRIS).fit(**option)


def test_the_summary_describes_a_cluster_covariance_as_the_logits_does():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": IRIS.index % 12}, "use_t": True}
    results = JNDDE.from_formula("species ~ sepal_length", IRIS, subclasses=1).fit(**options)
    logit = polymnlogit.PolyMNLogit.from_formula("species ~ sepal_length", IRIS).fit(**options)
    text, covariance = " ".join(str(results.summary()).split()), logit._fit.covariance
    assert all(part in text for part in (covariance.label, *covariance.notes, "P>|t|"))


def test_on_few_rows_subclasses_that_only_split_a_tied_variable_are_declined():
    data = clusters([(0, 0), (1, 0)], "AB", 60)
    data["b"] = data.b / 10 + (data.index % 4 < 2)
    model = JNDDE.from_formula("y ~ a + b", data, subclasses="bic")
    assert min(model.fit(n_starts=3).subclasses.values()) > 1
    tuned = model.fit(**AUTO)
    assert tuned.subclasses == {"A": 1, "B": 1}
    assert "BIC alone would take" in str(tuned.summary())


def test_the_noise_of_the_search_sample_enters_no_choice():
    data = clusters([(0, 0), (2, 1)], "AB", 40_000)
    data = data.assign(b=data.a + data.b)
    model = JNDDE.from_formula("y ~ a + b", data, subclasses="bic")
    results = model.fit(shrinkage=0.001, n_starts=1)
    assert results.subclasses == {"A": 1, "B": 1}
    model = JNDDE.from_formula("y ~ a + b", data, subclasses=1)
    assert_allclose(*(model.fit(shrinkage=0.5, rng=seed).params for seed in (0, 1)))


def test_unlabelled_rows_are_taken_where_the_labels_alone_give_no_covariance():
    few = IRIS.assign(species=IRIS.species.where(IRIS.index % 25 == 0))
    model = JNDDE.from_formula("species ~ .", few, subclasses=1)
    assert not model.fit(unlabelled_weight="auto", n_starts=2).floor_binds
