"""The tensors that an ONNX file keeps in other files."""

from pathlib import PureWindowsPath

from onnx import TensorProto

from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError

_COPY = "Copy or export it again."


def fetch_all(source: Source, tensors: list[TensorProto], limit: int) -> None:
    room = limit
    for tensor in tensors:
        room -= _fetch(source, tensor, room, limit)


def _fetch(source: Source, tensor: TensorProto, room: int, limit: int) -> int:
    """Put a tensor's external data in its place, and count the bytes."""
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location, place = entries.get("location", ""), f"tensor {tensor.name!r}"
    # The evidence keeps a copy of every file read, so a network may not reach for any file.
    if PureWindowsPath(location).anchor or ".." in PureWindowsPath(location).parts:
        problem = f"its external data {location!r} is outside the network's folder"
        raise InputError(source.path, problem, "Export it again.", place)
    try:
        data = source.beside(location).read(limit)
    except InputError as error:
        problem = f"its external data {location!r} {error.problem}"
        raise InputError(source.path, problem, "Keep that file beside this one.", place) from error
    try:
        start = int(entries.get("offset", 0))
        end = start + int(entries.get("length", len(data) - start))
    except ValueError as error:
        raise InputError(source.path, "its offset is not a number", _COPY, place) from error
    if not 0 <= start <= end <= len(data):
        raise InputError(source.path, f"its external data {location!r} is cut short", _COPY, place)
    if end - start > room:
        problem = f"its external data is past the limit of {limit:,} bytes"
        raise InputError(source.path, problem, "Use a smaller network.")
    tensor.raw_data = data[start:end]
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]
    return end - start
