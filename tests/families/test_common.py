"""What the results of every family must do."""

import pickle
import re
import warnings
from dataclasses import replace
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from families.cases import CASES, DATA, differences, fitted, simulated
from families.probit import Probit
from fixtures import make_version2
from numpy.testing import assert_allclose
from scipy import stats

import polymnlogit
from polymnlogit import PolyOrdinal
from polymnlogit.models.results import fitted_of

matplotlib.use("Agg")

NEW = simulated(30, seed=1).assign(times=1)
every_family = pytest.mark.parametrize("name", CASES)


def shown(results, rows=NEW):
    """Numbers that no relabelling of subclasses or gates changes."""
    margins = results.margins(data=rows)
    return np.r_[
        results.predict(rows).to_numpy().ravel(),
        margins.margeff.ravel(),
        margins.margeff_se.ravel(),
        results.llf,
    ]


@every_family
def test_the_order_of_the_rows_does_not_matter(name):
    shuffled = CASES[name].fit(DATA.sample(frac=1, random_state=0))
    assert_allclose(shown(shuffled), shown(fitted(name)), atol=1e-5)


@every_family
def test_units_do_not_matter(name):
    def converted(rows):
        return rows.assign(x=1e4 * rows.x + 3e5, z=rows.z / 1e3)

    results = CASES[name].fit(converted(DATA))
    assert_allclose(shown(results, converted(NEW)), shown(fitted(name)), atol=1e-5)


@every_family
def test_frequencies_and_counts_are_repeated_rows(name):
    case = CASES[name]
    repeated = shown(case.fit(DATA.loc[DATA.index.repeat(DATA.times)].reset_index(drop=True)))
    assert_allclose(shown(case.fit(DATA, freq_weights="times")), repeated, atol=1e-5)
    counts = pd.get_dummies(DATA[case.outcome]).mul(DATA.times, axis=0)
    from_counts = case.fit(DATA.join(counts), outcome=" + ".join(counts))
    assert_allclose(shown(from_counts), repeated, atol=1e-5)


@every_family
def test_saving_and_pickling_change_nothing(name, tmp_path):
    results = fitted(name)
    results.save(tmp_path / "whole")
    results.save(tmp_path / "bare", remove_data=True)
    whole, bare = (polymnlogit.load(tmp_path / file) for file in ("whole", "bare"))
    for copy in (whole, bare, *pickle.loads(pickle.dumps([results, bare]))):
        assert type(copy.model) is type(results.model)
        assert_allclose(shown(copy), shown(results), rtol=1e-12)
        assert_allclose(copy.cov_params(), results.cov_params(), rtol=1e-12)
    assert_allclose(whole.get_margeff().margeff_se, results.get_margeff().margeff_se)


def by_the_delta_method(results, quantity):
    """A function of results, and its errors from numerical derivatives by the parameters."""
    fit = fitted_of(results).record

    def at(point):
        moved = replace(fit, estimate=replace(fit.estimate, point=point))
        return np.ravel(quantity(type(results)(results.model, moved)))

    root = differences(at, fit.estimate.point, 1e-4) @ fit.estimate.cov_root.dense()
    return at(fit.estimate.point), np.linalg.norm(root, axis=1)


@every_family
def test_margins_and_predictions_against_numerical_derivatives(name):
    results, rows = fitted(name), DATA.assign(x=0.5)
    values, errors = by_the_delta_method(results, lambda moved: moved.predict(rows).mean())
    margins = results.margins(at={"x": 0.5}).tidy()
    assert_allclose(margins.estimate, values, rtol=1e-9)
    assert_allclose(margins.std_err, errors, rtol=1e-5, equal_nan=False)
    _, errors = by_the_delta_method(results, lambda moved: moved.predict(NEW))
    assert_allclose(np.ravel(results.get_prediction(NEW).se), errors, rtol=1e-5, atol=1e-9)


@every_family
def test_effects_against_numerical_derivatives(name):
    step, methods = 1e-4, ["dydx", "dyex", "eydx", "eyex"]
    both = pd.concat([DATA.assign(z=DATA.z + step), DATA.assign(z=DATA.z - step)])

    def effects(moved):
        above, below = np.split(moved.predict(both).to_numpy(), 2)
        slopes, of_logs, z = above - below, np.log(above / below), DATA[["z"]].to_numpy()
        return np.mean([slopes, slopes * z, of_logs, of_logs * z], axis=1) / (2 * step)

    values, errors = by_the_delta_method(fitted(name), effects)
    found = pd.concat(fitted(name).get_margeff(method=m, variables=["z"]).tidy() for m in methods)
    assert_allclose(found.estimate, values, atol=1e-7)
    assert_allclose(found.std_err, errors, rtol=1e-4, equal_nan=False)


@every_family
def test_hypotheses_name_the_coefficients(name):
    results, exponent = fitted(name), CASES[name].exponent
    label = next(key for key in results.params.index if ":".join(map(str, key)) == f"{exponent}:x")
    z = results.params[label] / results.bse[label]
    for hypothesis in (f"{exponent}:x = 0", {label: 1}):
        assert_allclose(results.t_test(hypothesis).tvalue, z, equal_nan=False)
        assert_allclose(results.wald_test(hypothesis).pvalue, stats.chi2.sf(z**2, 1))
    squared = results.delta(lambda b: b[label] ** 2).tidy()
    assert_allclose(squared.std_err, 2 * abs(results.params[label]) * results.bse[label], 1e-6)


@pytest.mark.parametrize(
    "name", [n for n, c in CASES.items() if c.model not in (Probit, PolyOrdinal)]
)
def test_an_offset_multiplies_the_odds_of_its_class(name):
    """A probit's or an ordinal offset moves the index instead, as in any other package."""
    results = fitted(name)
    scores = results.predict(NEW)
    scores["B"] *= np.exp(2)
    expected = scores.div(scores.sum(axis=1), axis=0)
    assert_allclose(results.predict(NEW, offset={"B": 2}), expected)
    prediction = results.get_prediction(NEW, offset={"B": 2})
    _, errors = by_the_delta_method(results, lambda moved: moved.predict(NEW, offset={"B": 2}))
    assert_allclose(prediction.predicted, expected)
    assert_allclose(np.ravel(prediction.se), errors, rtol=1e-5, atol=1e-9)


def first(results):
    return {results.params.index[1]: 1}


# Those that every family has, with rows to hand.
COMMANDS = {
    "summary": lambda r, new: str(r.summary()),
    "summary_frame": lambda r, new: r.summary_frame(),
    "tidy": lambda r, new: r.tidy(),
    "get_prediction": lambda r, new: r.get_prediction(new).summary_frame(),
    "margins": lambda r, new: str(r.margins(at={"x": [0, 1]}, data=new).contrast("x").summary()),
    "get_margeff": lambda r, new: str(r.get_margeff(at="mean").summary()),
    "delta": lambda r, new: str(r.delta(lambda b: b.iloc[0] * b.iloc[1]).summary()),
    "t_test": lambda r, new: r.t_test(first(r)),
    "wald_test": lambda r, new: r.wald_test(first(r)),
    "f_test": lambda r, new: r.f_test(first(r)),
    "score": lambda r, new: r.score(new),
    "importance": lambda r, new: r.importance(),
    "table": lambda r, new: polymnlogit.table([r, r]).as_latex(),
    "compare": lambda r, new: polymnlogit.compare({"one": r, "two": r}, data=new),
    "plot_probabilities": lambda r, new: r.plot_probabilities("x"),
    "plot_boundaries": lambda r, new: r.plot_boundaries(["x", "z"]),
    "plot_calibration": lambda r, new: r.plot_calibration(),
    "plot_convergence": lambda r, new: r.plot_convergence(),
}
# Those that may refuse. Every other public name is tried without arguments.
OPTIONAL = {
    "conf_int": lambda r, new: r.conf_int(method="profile"),
    "summary_frame": lambda r, new: r.summary_frame(eform=True, method="percentile"),
    "compare_lr_test": lambda r, new: r.compare_lr_test(r),
    "estimate_priors": lambda r, new: r.estimate_priors(new),
    "test_terms": lambda r, new: r.test_terms(["x", "z"]),
    "t_test_pairwise": lambda r, new: r.t_test_pairwise("x"),
    "with_covariance": lambda r, new: r.with_covariance(r.cov_params()),
    "polynomial": lambda r, new: r.polynomial("B", ["x", "z"]),
}
REMEDY = re.compile(r"[;.] \w+ |needs? ")
# These have tests of their own, or are statsmodels' hook.
NOT_TRIED = {"save", "load", "remove_data", "fits", "fmi", "get_density", "initialize"}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def works_or_refuses(command, *arguments):
    """A refusal says what to do instead."""
    try:
        command(*arguments)
    except (ValueError, NotImplementedError) as error:
        assert REMEDY.search(str(error)), repr(error)


def use(results, attribute):
    value = getattr(results, attribute)
    return value() if callable(value) else value


@every_family
def test_the_common_commands_work(name):
    for command in COMMANDS.values():
        command(fitted(name), NEW)


@pytest.mark.filterwarnings("ignore:the rows say little about the classes' shares")
@every_family
def test_any_other_command_works_or_refuses_with_a_reason(name):
    results = fitted(name)
    for attribute, command in OPTIONAL.items():
        if hasattr(results, attribute):
            works_or_refuses(command, results, NEW)
    for attribute in sorted({*dir(results)} - {*COMMANDS, *OPTIONAL, *NOT_TRIED}):
        if not attribute.startswith("_"):
            works_or_refuses(use, results, attribute)


@pytest.mark.filterwarnings("ignore:.*range")
@pytest.mark.parametrize("ending", [".zip", "-bare.zip"])
@pytest.mark.parametrize("name", ["gsp", "jndde", "logical"])
@pytest.mark.parametrize("version", ["version1", "version2"])
def test_old_files_get_the_commands(version, name, ending):
    results = polymnlogit.load(Path(make_version2.__file__).with_name(version) / f"{name}{ending}")
    new = make_version2.table(30, 1)
    for key, command in COMMANDS.items():
        if not key.startswith("plot"):
            works_or_refuses(command, results, new)
    values, errors = by_the_delta_method(results, lambda moved: moved.predict(new).mean())
    margins = results.margins(data=new).tidy()
    assert_allclose(margins.estimate, values)
    assert_allclose(margins.std_err, errors, rtol=1e-4)


@every_family
def test_sampled_errors_are_those_of_the_clusters_numerical_influence(name):
    case, clusters = CASES[name], DATA.psu % 10
    by_cluster = {"groups": clusters, "use_correction": False}
    robust = case.fit_options | {"cov_type": "cluster", "cov_kwds": by_cluster, "use_t": True}

    def margins(factors, options=case, **rows):
        results = options.fit(DATA.assign(w=DATA.w * factors), weights="w")
        return results.margins(at={"z": 2}, **rows)

    steps = [0.01 * (clusters == at) for at in range(10)]
    influence = [(margins(1 + h).margeff - margins(1 - h).margeff)[0] / 0.02 for h in steps]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # so few clusters keep the test quick
        found = margins(1, replace(case, fit_options=robust), rows="sampled").margeff_se[0]
    assert_allclose(found, np.linalg.norm(influence, axis=0), rtol=2e-3)
