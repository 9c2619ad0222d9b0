"""A system's certificates as one file of JSON, with their arrays and proofs in base64."""

import json
import zlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from safehold_offline.model.barrier import Barrier, Frame
from safehold_offline.model.certificates import (
    MAX_K,
    SKIPPED,
    Certificate,
    Drift,
    EncodedChernoff,
    Invariant,
    Pinned,
    Reach,
    Sampled,
    Table,
    even_cuts,
)
from safehold_offline.model.proof_file import decode_proof, encode_proof
from safehold_offline.model.verdict import Damaged

_MAX_ARRAY_ITEMS = 1 << 27
_BYTE, _COUNT = np.dtype("u1"), np.dtype("<u2")
_BASE64 = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_OLD_RUNGS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024
_Array = tuple[int, bytes]  # how many rows, and their bytes compressed
_Steps = Annotated[int, Field(ge=1, le=MAX_K)]


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False) | _BASE64


class _Invariant(_Stored):
    kind: Literal["invariant"] = "invariant"
    k: _Steps
    graph: bytes
    frame: bytes
    proofs: dict[str, bytes]

    def loaded(self, size: int) -> Invariant:
        proofs = {name: decode_proof(proof) for name, proof in self.proofs.items()}
        return Invariant(Barrier.decode(self.graph, self.frame, size), self.k, proofs)


class _Bound(_Stored):
    frame: bytes
    partitions: _Array
    deviations: int
    core: _Invariant | None

    def _fields(self, size: int, *others: str) -> dict[str, Any]:
        fields = {name: value for name, value in self if name not in ("kind", "frame", *others)}
        core = self.core.loaded(size) if self.core else None
        return fields | {"partitions": _unpacked(self.partitions, _COUNT), "core": core}


class _Table(_Bound):
    kind: Literal["table"] = "table"
    blocks: tuple[int, ...]
    block_cells: int
    bins: tuple[float, ...]
    steps: int

    def loaded(self, size: int) -> Table:
        return Table(frame=Frame.decode(self.frame, size), **self._fields(size))


class _Drift(_Bound):
    kind: Literal["drift"] = "drift"
    rule: str
    k: _Steps
    a: float
    b: float
    floor: float
    graph: bytes
    cuts: _Array
    start_cuts: _Array

    def loaded(self, size: int) -> Drift:
        return Drift(
            logarithm=Barrier.decode(self.graph, self.frame, size),
            cuts=_unpacked(self.cuts, _BYTE).ravel(),
            start_cuts=_unpacked(self.start_cuts, _BYTE).ravel(),
            **self._fields(size, "graph", "cuts", "start_cuts"),
        )


class _Pinned(_Stored):
    kind: Literal["pinned"] = "pinned"
    upper_ends: tuple[bool, ...]
    certificate: _Table | _Drift = Field(discriminator="kind")

    def loaded(self, size: int) -> Pinned:
        return Pinned(self.upper_ends, self.certificate.loaded(size))


class _Reach(_Stored):
    kind: Literal["reach"] = "reach"
    cuts: _Array
    efforts: _Array

    def loaded(self, size: int) -> Reach:
        return Reach(_unpacked(self.cuts, _BYTE).ravel(), _unpacked(self.efforts, _COUNT))


class _Sampled(_Stored):
    kind: Literal["statistical"] = "statistical"
    cuts: _Array
    efforts: _Array
    runs: int

    def loaded(self, size: int) -> Sampled:
        return Sampled(
            _unpacked(self.cuts, _BYTE).ravel(), _unpacked(self.efforts, _COUNT), self.runs
        )


class _Chernoff(_Stored):
    kind: Literal["chernoff"] = "chernoff"
    data: bytes

    def loaded(self, size: int) -> EncodedChernoff:
        return EncodedChernoff(self.data)


_Any = _Invariant | _Table | _Drift | _Pinned | _Reach | _Sampled | _Chernoff


class _File(_Stored):
    format: Literal[2]
    certificates: list[Annotated[_Any, Field(discriminator="kind")]] = Field(max_length=8)


def encode_certificates(certificates: Sequence[Certificate]) -> bytes:
    stored = [_stored(one) for one in certificates]
    return _File(format=2, certificates=stored).model_dump_json(indent=1).encode()


def decode_certificates(data: bytes, size: int) -> list[Certificate]:
    """For a system of `size` states."""
    try:
        match json.loads(data):
            case {"format": 1, "certificates": list(old)} as file:
                migrated = [_from_format_1(one, size) for one in old]
                data = json.dumps(file | {"format": 2, "certificates": migrated}).encode()
        return [one.loaded(size) for one in _File.model_validate_json(data).certificates]
    except (ValueError, RecursionError, zlib.error) as error:
        raise Damaged("the certificates are damaged, or are not of format 1 or 2") from error


def _from_format_1(one: Any, size: int) -> Any:
    """State the choices that format 1 left to the checker."""
    arrays = TypeAdapter(_Array, config=_BASE64)
    match one:
        case {"kind": "pinned", "certificate": inner}:
            return one | {"certificate": _from_format_1(inner, size)}
        case {"kind": "table" | "drift" as kind, "rungs": rungs, **fields}:
            # A rung stood for a number of cells, and 255 for a skipped block. Others were refused.
            counts = np.array([*_OLD_RUNGS, *[0xFFFF] * (255 - len(_OLD_RUNGS)), SKIPPED])
            partitions = counts[_unpacked(arrays.validate_json(json.dumps(rungs)), _BYTE)]
            fields["partitions"] = arrays.dump_python(_packed(partitions, _COUNT), mode="json")
            if kind == "table":
                fields["bins"] = [2**k / 0.6 for k in range(6)]
            else:
                start_cuts = _packed(even_cuts(size, 12), _BYTE)
                fields["start_cuts"] = arrays.dump_python(start_cuts, mode="json")
            return fields | {"kind": kind, "deviations": 6}
    return one


def _stored(one: Certificate) -> Any:
    fields: dict[str, Any] = dict(vars(one))
    for name, value in vars(one).items():
        match value:
            case Barrier():
                fields["graph"], fields["frame"] = fields.pop(name).encode()
            case Frame():
                fields[name] = value.encode()
            case np.ndarray():
                fields[name] = _packed(
                    value, _COUNT if name in ("partitions", "efforts") else _BYTE
                )
            case Invariant() | Table() | Drift():
                fields[name] = _stored(value)
    if isinstance(one, Invariant):
        fields["proofs"] = {name: encode_proof(proof) for name, proof in one.proofs.items()}
    kinds: dict[type, type[_Stored]] = {
        Invariant: _Invariant,
        Table: _Table,
        Drift: _Drift,
        Pinned: _Pinned,
    }
    kinds |= {Reach: _Reach, Sampled: _Sampled, EncodedChernoff: _Chernoff}
    return kinds[type(one)](**fields)


def _packed(array: NDArray[Any], item: np.dtype[Any]) -> _Array:
    return len(array), zlib.compress(array.astype(item).tobytes())


def _unpacked(array: _Array, item: np.dtype[Any]) -> NDArray[Any]:
    rows, data = array
    flat = zlib.decompressobj().decompress(data, _MAX_ARRAY_ITEMS * item.itemsize)
    if not 0 < rows <= _MAX_ARRAY_ITEMS or len(flat) % (rows * item.itemsize):
        raise Damaged("an array in a certificate does not have the length that it states")
    return np.frombuffer(flat, item).reshape(rows, -1).astype(item.type)
