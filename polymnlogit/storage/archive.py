"""The saved file: a zip of `format.json`, `state.json` and `arrays/N.npy`, with no pickle."""

from __future__ import annotations

import io
import json
import math
import os
import secrets
import shutil
import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from polymnlogit.storage.codec import Decoder, Encoder, Types, Upgrades

FORMAT = "polymnlogit"
VERSION = 3

Target = str | os.PathLike[str] | IO[bytes]

# What zipfile, zlib, json, NumPy and the classes' constructors raise on bytes we did not write.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
)


def write(path: Target, state: Any, types: Types) -> None:
    """Save `state` to a path or a binary file. A path ends up whole, or as it was before.

    `types` maps a name that never changes to each dataclass and Enum that `state` may hold.
    Fields with `init=False` or the metadata `{"saved": False}` are left out.
    """
    if not isinstance(path, str | os.PathLike):
        _pack(path, state, types)
        return
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to '{path}': there is no folder '{target.parent}'")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save to '{path}': it is a folder or a device; name a file")
    if target.exists() and _is_read_only(target):  # a rename would replace it all the same
        raise PermissionError(
            f"cannot save to '{path}': the file is read-only; name another, or make it writable"
        )
    # Beside the target, since a rename is atomic only within one file system.
    draft = target.with_name(f".polymnlogit-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            _pack(file, state, types)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _is_read_only(file: Path) -> bool:
    """An administrator may write to any file, so its own marks are asked too."""
    return not (os.access(file, os.W_OK) and file.stat().st_mode & 0o222)


def read(path: Target, types: Types, upgrades: Upgrades | None = None) -> Any:
    """The state that `write` saved. A file that we cannot read raises ValueError."""
    if not isinstance(path, str | os.PathLike):
        return loads(path.read(), types, upgrades)
    with open(Path(path).expanduser(), "rb") as file:
        return _unpack(file, types, upgrades or {}, f"'{path}'")


def dumps(state: Any, types: Types) -> bytes:
    """The bytes that `write` would save.

    Examples
    --------
    >>> loads(dumps({("b", 2): [float("inf"), np.arange(2)]}, {}), {})
    {('b', 2): [inf, array([0, 1])]}
    """
    file = io.BytesIO()
    _pack(file, state, types)
    return file.getvalue()


def loads(data: bytes, types: Types, upgrades: Upgrades | None = None) -> Any:
    """The state in the bytes of `dumps`."""
    return _unpack(io.BytesIO(data), types, upgrades or {}, "the data")


def _pack(file: IO[bytes], state: Any, types: Types) -> None:
    encoder = Encoder(types)
    documents = {
        "format.json": {"format": FORMAT, "version": VERSION},
        "state.json": encoder.encode(state),
    }
    # Floating-point data hardly shrink, so harder compression would only cost time.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, document in documents.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(json.dumps(document, allow_nan=False).encode())
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _unpack(file: IO[bytes], types: Types, upgrades: Upgrades, source: str) -> Any:
    foreign = f"cannot load {source}: it was not written by the save method of polymnlogit"
    start = file.read(2)
    if not b"PK".startswith(start):
        hint = "; it looks like a pickle, which pickle.load opens" if start[0] == 0x80 else ""
        raise ValueError(foreign + hint)
    try:
        with zipfile.ZipFile(file) as archive:
            version = _version(archive)
            if version is not None and version in range(1, VERSION + 1):
                return _state(archive, types, {v: u for v, u in upgrades.items() if v >= version})
    except _DAMAGE as error:
        raise ValueError(
            f"cannot load {source}: it is truncated or damaged ({error}); copy or save it again"
        ) from error
    if version is None:
        raise ValueError(foreign)
    raise ValueError(
        f"cannot load {source}: it has format version {version}, and this polymnlogit reads "
        f"versions up to {VERSION}; upgrade polymnlogit"
    )


def _version(archive: zipfile.ZipFile) -> int | None:
    if "format.json" not in archive.namelist():
        return None
    header = json.loads(archive.read("format.json"))
    return header["version"] if header.get("format") == FORMAT else None


def _array(data: bytes) -> np.ndarray:
    """NumPy allocates what a header asks for, so the bytes must first be seen to be there."""
    file, npy = io.BytesIO(data), np.lib.format
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > len(data):
        raise ValueError(f"an array of shape {shape} has only {len(data):,} bytes")
    file.seek(0)
    return np.load(file, allow_pickle=False)


def _state(archive: zipfile.ZipFile, types: Types, upgrades: Upgrades) -> Any:
    @cache
    def array(number: int) -> np.ndarray:
        # Reading the member whole checks its CRC before NumPy trusts its header.
        return _array(archive.read(f"arrays/{number}.npy"))

    return Decoder(types, array, upgrades).decode(json.loads(archive.read("state.json")))
