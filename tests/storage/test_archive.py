import datetime as dt
import enum
import io
import json
import os
import pickle
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from polymnlogit.storage.archive import dumps, loads, read, write

DAYS = pd.DatetimeIndex(["2020-03-28 12:00", None, "2020-10-26"])
VALUES = [
    *(None, True, 3, -(10**400), 0.1, -0.0, np.inf, np.nan, 1j, "é\ud800", b"\x00\xff", b""),
    *([1, (2, [3])], {1, 2}, frozenset("a"), {(1, "a"): 1, None: 2, 1.5: {"array": 0}}),
    *(range(1, 9, 2), slice(1, None), Fraction(1, 3**90), Decimal("1.10")),
    *(np.float32(0.1), np.float64("nan"), np.int8(3), np.True_, np.str_("a"), np.str_("")),
    *(np.datetime64("2020-01-01"), dt.date(2020, 1, 2), dt.time(1, 2, 3, 4), dt.timedelta(-1, 2)),
    dt.datetime(2020, 1, 2, 3),
    dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    *(pd.NA, pd.NaT, pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timedelta(5, "ns")),
    *(pd.Timestamp("2020-07-01", tz="Asia/Tokyo"), pd.Timestamp("2020-07-01T00:00+05:30")),
    *(pd.Interval(0, 1.5, "left"), pd.Period("2020Q3"), pd.Period("2020-03"), pd.Period("2020")),
]
COLUMNS = {
    "float32": np.float32([1, np.nan, 3]),
    "object": pd.Series(["a", None, "c"], dtype=object),
    "mixed": pd.Series([1, "a", (1, 2)], dtype=object),
    "text": pd.Series(["a", np.nan, "c"]),
    "string": pd.array(["a", None, "c"], dtype="string[python]"),
    "arrow string": pd.array(["a", None, "c"], dtype="string[pyarrow]"),
    "arrow": pd.array([Decimal("1.5"), None, 2], dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
    "arrow text": pd.array(["a", None, "c"], dtype=pd.ArrowDtype(pa.string())),
    "Int64": pd.array([2**62 + 1, None, 3], dtype="Int64"),
    "Float32": pd.array([1.5, None, 3], dtype="Float32"),
    "boolean": pd.array([True, None, False]),
    "categorical": pd.Categorical(["b", None, "a"], ["z", "b", "a"], ordered=True),
    "cut": pd.cut([1, 5, 9], 2),
    "dates": DAYS,
    "zoned": DAYS.as_unit("s").tz_localize("Europe/Paris"),
    "utc": DAYS.tz_localize("UTC"),
    "durations": DAYS - DAYS[0],
    "periods": DAYS.to_period("M"),
    "intervals": pd.interval_range(0, 3),
    "sparse": pd.arrays.SparseArray([0, 0, 2]),
}


def again(value, types=None):
    return loads(dumps(value, types or {}), types or {})


def rewritten(data, name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w") as new:
        for member in old.namelist():
            new.writestr(member, content if member == name else old.read(member))
    return file.getvalue()


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_with_its_type(value):
    assert type(again(value)) is type(value) and repr(again(value)) == repr(value)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_keeps_its_dtype_in_a_series_an_index_and_a_frame(name):
    series = pd.Series(COLUMNS[name], name=("a", 1))
    pd.testing.assert_series_equal(again(series), series, check_exact=True)
    pd.testing.assert_series_equal(again(series[:0]), series[:0])
    index = pd.Index(series, dtype=series.dtype)
    pd.testing.assert_index_equal(again(index), index, exact=True)
    frame = pd.concat([series, series], axis=1)
    frame.index = pd.MultiIndex.from_tuples([("a", 1), ("a", 1), (None, 2)], names=["k", None])
    pd.testing.assert_frame_equal(again(frame), frame)


def test_arrays_keep_shape_and_dtype_and_are_stored_once():
    objects = np.empty((1, 2), dtype=object)
    objects[0] = (1, 2), "a"
    for array in (objects, np.zeros((0, 3)), np.array(2), np.array(["ab"]), np.eye(3, 2).T):
        back = again(array)
        assert (back.dtype, back.shape, back.tolist()) == (array.dtype, array.shape, array.tolist())
    first, second = again([array, array])
    assert first is second and first.flags.writeable


@pytest.mark.parametrize("build", [sparse.csr_array, sparse.csc_array, sparse.coo_matrix])
def test_sparse_arrays_keep_their_layout(build):
    back = again(build(np.eye(3, 4)))
    assert type(back) is build and (back.toarray() == np.eye(3, 4)).all()


class Colour(enum.Enum):
    RED = object()


@dataclass(frozen=True)
class Before:
    colour: Colour
    function: object = field(metadata={"saved": False})
    derived: object = field(init=False, default=print)


@dataclass(frozen=True)
class After(Before):
    added: int = 7


def test_a_dataclass_may_be_renamed_and_gain_a_field():
    data = dumps(Before(Colour.RED, print), {"thing": Before, "colour": Colour})
    assert loads(data, {"thing": After, "colour": Colour}) == After(Colour.RED, None, 7)
    with pytest.raises(ValueError, match="'thing', which this version"):
        loads(data, {})


def test_what_would_not_come_back_the_same_is_refused():
    cycle = []
    cycle.append(cycle)
    for value in (print, np, Colour.RED, defaultdict(int), np.ma.array([1]), [object()], cycle):
        with pytest.raises((TypeError, RecursionError)):
            dumps(value, {})
    with pytest.raises(TypeError, match="cannot save a value of type .*Colour"):
        dumps(Colour.RED, {})


def test_the_file_is_strict_json_and_plain_arrays():
    with zipfile.ZipFile(io.BytesIO(dumps([VALUES, pd.DataFrame(COLUMNS)], {}))) as archive:
        for name in archive.namelist():
            if name.endswith(".json"):
                json.loads(archive.read(name), parse_constant=pytest.fail)
            else:
                assert np.load(archive.open(name), allow_pickle=False).dtype != object


def test_a_truncated_file_is_an_error_and_a_flipped_bit_never_changes_the_state():
    data = dumps([1.5, np.arange(5)], {})
    for position in range(len(data)):
        with pytest.raises(ValueError, match="truncated or damaged"):
            loads(data[:position], {})
        damaged = bytearray(data)
        damaged[position] ^= 1 << position % 8
        try:
            assert repr(loads(bytes(damaged), {})) == repr([1.5, np.arange(5)])
        except ValueError as error:
            assert "cannot load" in str(error)


def test_foreign_and_later_files_are_named_as_such():
    data = dumps(np.arange(2), {})
    with pytest.raises(ValueError, match="format version 4.*upgrade"):
        loads(rewritten(data, "format.json", '{"format": "polymnlogit", "version": 4}'), {})
    arrays = io.BytesIO()
    np.savez(arrays, a=1)
    for foreign in (b"a,b\n1,2", arrays.getvalue()):
        with pytest.raises(ValueError, match="not written by"):
            loads(foreign, {})
    with pytest.raises(ValueError, match="looks like a pickle"):
        loads(pickle.dumps(1), {})


def test_a_pickled_array_inside_the_file_is_not_opened():
    member = io.BytesIO()
    np.save(member, np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match="allow_pickle"):
        loads(rewritten(dumps(np.arange(2), {}), "arrays/0.npy", member.getvalue()), {})


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path = tmp_path / "fit.zip"
    write(path, "old", {})

    def full_disk(*args, **kwargs):
        raise OSError("no space left")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="no space"):
        write(path, np.arange(3), {})
    assert read(path, {}) == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and links")
def test_saving_again_keeps_permissions_and_links(tmp_path):
    path, link = tmp_path / "fit.zip", tmp_path / "latest"
    write(path, 1, {})
    path.chmod(0o600)
    link.symlink_to(path)
    write(str(link), 2, {})
    assert link.is_symlink() and read(path, {}) == 2 and path.stat().st_mode & 0o777 == 0o600


def test_open_files_work_and_bad_paths_are_named(tmp_path):
    file = io.BytesIO()
    write(file, (1, 2), {})
    file.seek(0)
    assert read(file, {}) == (1, 2)
    with pytest.raises(FileNotFoundError, match="no folder"):
        write(tmp_path / "absent" / "fit.zip", 1, {})
    with pytest.raises(OSError, match="name a file"):
        write(tmp_path, 1, {})
