"""Keeps what jobs found, named by what they were asked. Whoever loads an entry has to check it."""

import hashlib
import logging
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import fields, is_dataclass
from fractions import Fraction
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from safehold_offline.read.evidence import MAX_EVIDENCE_BYTES
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_runtime.writing import write_whole

_log = logging.getLogger("safehold")

Parts = dict[str, bytes]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    format: Literal[1] = 1
    parts: Parts
    seconds: float = 0.0  # that the search was allowed


class Cache:
    """Runs may share a folder at the same time, since each entry is written in one step."""

    def __init__(self, folder: Path, limit_bytes: int = MAX_EVIDENCE_BYTES) -> None:
        self._folder, self._limit_bytes, self._writable = folder, limit_bytes, True

    def load(self, key: str) -> Entry | None:
        path = self._folder / f"{key}.json"
        try:
            if path.is_file():
                return Entry.model_validate_json(read_limited(path, self._limit_bytes))
        except (InputError, OSError, ValidationError):
            _log.warning("%s is damaged or cannot be read, and is passed over", path)
        return None

    def save(self, key: str, entry: Entry) -> None:
        try:
            if self._writable:
                write_whole(self._folder / f"{key}.json", entry.model_dump_json().encode())
        except InputError as error:
            _log.warning("Going on without caching, as %s %s", self._folder, error.problem)
            self._writable = False

    def keep_only(self, keys: Container[str]) -> None:
        for path in self._folder.glob("*.json"):
            if is_key(path.stem) and path.stem not in keys:
                path.unlink()


def is_key(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{64}", text) is not None


def key_of(*content: object) -> str:
    """Of values and not of files, so that a comment or a file's name makes no difference."""
    digest = hashlib.sha256()
    for piece in _pieces((_version(), content)):
        digest.update(len(piece).to_bytes(8) + piece)
    return digest.hexdigest()


@cache
def _version() -> str:
    return version("safehold")


def _pieces(value: object) -> Iterator[bytes]:
    if isinstance(value, np.ndarray | np.generic):
        yield from (f"{value.dtype.str}{value.shape}".encode(), value.tobytes())
    elif value is None or isinstance(value, str | bytes | int | float | Fraction):
        yield ascii(value).encode()
    elif isinstance(value, tuple | list):
        yield b"[%d]" % len(value)
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, Mapping):
        yield from _pieces(list(value.items()))
    elif is_dataclass(value):
        yield type(value).__name__.encode()
        yield from _pieces([getattr(value, field.name) for field in fields(value)])
    else:
        raise TypeError(f"a {type(value).__name__} cannot be part of a key")
