"""Files of format 1 keep opening: those of the first release, and those written today."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures import make_version1

import polymnlogit

RELEASED = Path(make_version1.__file__).with_name("version1")
MODELS_OF_RELEASE_1 = {"PolyMNLogit", "LogicalLogit", "GSP", "JNDDE"}


def check_files(folder):
    document = json.loads((folder / "expected.json").read_text())
    assert {expected["model"] for expected in document["fits"].values()} == MODELS_OF_RELEASE_1
    for name, expected in document["fits"].items():
        whole, bare = (polymnlogit.load(folder / f"{name}{end}.zip") for end in ("", "-bare"))
        for res in (whole, bare):
            assert type(res.model).__name__ == expected["model"]
            assert res.llf == pytest.approx(expected["llf"], rel=1e-10)
            np.testing.assert_allclose(res.params, expected["params"], rtol=1e-10)
            probabilities = res.predict(pd.DataFrame(document["new"]))
            np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-10)
        assert str(whole.summary()) == str(bare.summary())
        np.testing.assert_allclose(whole.fittedvalues.sum(axis=1), 1)


def test_the_released_files_give_their_predictions():
    check_files(RELEASED)


def test_files_written_today_give_their_predictions(tmp_path):
    make_version1.main(tmp_path / "files")
    check_files(tmp_path / "files")
