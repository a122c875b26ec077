"""Pickles keep opening: those of the first release, and those written today."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from fixtures import make_release1_pickles as pickles

RELEASED = Path(pickles.__file__).with_name("release1")
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickle_of_release_1_shows_what_it_showed_then(name):
    value = pickle.loads((RELEASED / f"{name}.pickle").read_bytes())
    for copy in (value, pickle.loads(pickle.dumps(value))):
        np.testing.assert_allclose(pickles.shown(name, copy), EXPECTED[name], 1e-8, 1e-10)
