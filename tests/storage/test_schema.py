"""Stored names last, whatever becomes of the code."""

import dataclasses
import io
import json
import pickle
import pickletools
import zipfile
from pathlib import Path

import pytest
from fixtures import make_release1_pickles as pickles

import polymnlogit
from polymnlogit.storage.schema import RECORDS, SCHEMA, restore

FIXTURES = Path(pickles.__file__).parent


def test_the_schema_lists_every_field_of_every_record():
    classes = {name: cls for name, cls in RECORDS.items() if isinstance(cls, type)}
    assert classes.keys() <= SCHEMA.keys() <= RECORDS.keys()
    for name, cls in classes.items():
        if dataclasses.is_dataclass(cls):
            fields = {field.name for field in dataclasses.fields(cls) if field.init}
            assert set(SCHEMA[name].values()) == fields, name


def test_new_files_are_format_3():
    file = io.BytesIO()
    polymnlogit.load(FIXTURES / "version1" / "logit.zip").save(file)
    assert json.loads(zipfile.ZipFile(file).read("format.json"))["version"] == 3


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("release1/*.pickle")), ids=lambda p: p.stem)
def test_new_pickles_name_only_lasting_places(path):
    lasting = {"models.saving", "storage.schema", "sklearn", "reports.summary", "reports.tables"}
    data = pickle.dumps(pickle.loads(path.read_bytes()))
    texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    named = {text.partition(".")[2] for text in texts if text.startswith("polymnlogit.")}
    assert named and (named <= lasting or path.stem == "names")


def test_a_record_of_a_later_release_asks_for_an_upgrade():
    with pytest.raises(ValueError, match="later release; upgrade"):
        restore("Novelty", {})
