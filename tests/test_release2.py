"""The files and pickles of release 1.1, in format 2, keep opening."""

import json
import pickle
from pathlib import Path

import pytest
from fixtures import make_version2
from numpy.testing import assert_allclose

import polymnlogit

RELEASED = Path(make_version2.__file__).with_name("version2")
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


def names(suffix):
    return [name.removesuffix(suffix) for name in EXPECTED if name.endswith(suffix)]


@pytest.mark.parametrize("ending", [".zip", "-bare.zip"])
@pytest.mark.parametrize("name", names(".zip"))
def test_a_file_shows_what_the_live_results_showed(name, ending):
    shown = make_version2.shown_by_fit(name, polymnlogit.load(RELEASED / f"{name}{ending}"))
    assert_allclose(shown, EXPECTED[f"{name}.zip"], 1e-7, 1e-9)


@pytest.mark.parametrize("name", names(".pickle"))
def test_a_pickle_shows_what_the_live_object_showed(name):
    value = pickle.loads((RELEASED / f"{name}.pickle").read_bytes())
    shown = make_version2.shown_by_object(name, value)
    assert_allclose(shown, EXPECTED[f"{name}.pickle"], 1e-7, 1e-9)


def test_a_pickled_journal_table_prints_the_same_words_on_each_line():
    table = pickle.loads((RELEASED / "table.pickle").read_bytes())
    released = (RELEASED / "table.txt").read_text(encoding="utf-8")
    assert words_by_line(table.as_text()) == words_by_line(released)


def words_by_line(text):
    return [line.split() for line in text.strip().splitlines()]
