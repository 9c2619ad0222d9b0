"""A system's certificates as one file of JSON, with their arrays and proofs in base64."""

import zlib
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from safehold_offline.model.barrier import Barrier, Frame
from safehold_offline.model.certificates import (
    MAX_K,
    Bytes,
    Certificate,
    Drift,
    Invariant,
    Pinned,
    Table,
)
from safehold_offline.model.proof_file import decode_proof, encode_proof
from safehold_offline.model.verdict import Damaged

_MAX_ARRAY_BYTES = 1 << 27
_Steps = Annotated[int, Field(ge=1, le=MAX_K)]


class _Stored(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64"
    )


class _Invariant(_Stored):
    kind: Literal["invariant"] = "invariant"
    k: _Steps
    graph: bytes
    frame: bytes
    proofs: dict[str, bytes]


class _Table(_Stored):
    kind: Literal["table"] = "table"
    frame: bytes
    blocks: tuple[int, ...]
    block_cells: int
    steps: int
    rungs: tuple[int, bytes]  # how many rows, and their bytes compressed
    core: _Invariant | None


class _Drift(_Stored):
    kind: Literal["drift"] = "drift"
    rule: str
    k: _Steps
    a: float
    b: float
    floor: float
    graph: bytes
    frame: bytes
    cuts: tuple[int, bytes]
    rungs: tuple[int, bytes]
    core: _Invariant | None


class _Pinned(_Stored):
    kind: Literal["pinned"] = "pinned"
    upper_ends: tuple[bool, ...]
    certificate: _Table | _Drift = Field(discriminator="kind")


_Any = _Invariant | _Table | _Drift | _Pinned


class _File(_Stored):
    format: Literal[1]
    certificates: list[Annotated[_Any, Field(discriminator="kind")]] = Field(max_length=8)


def encode_certificates(certificates: Sequence[Certificate]) -> bytes:
    stored = [_stored(one) for one in certificates]
    return _File(format=1, certificates=stored).model_dump_json(indent=1).encode()


def decode_certificates(data: bytes, size: int) -> list[Certificate]:
    """For a system of `size` states."""
    try:
        return [_loaded(one, size) for one in _File.model_validate_json(data).certificates]
    except (ValidationError, zlib.error) as error:
        raise Damaged("the certificates are damaged, or are not of format 1") from error


def _stored(certificate: Certificate) -> _Any:
    match certificate:
        case Invariant():
            return _stored_invariant(certificate)
        case Pinned(upper_ends, inner):
            return _Pinned(upper_ends=upper_ends, certificate=_stored_bound(inner))
        case _:
            return _stored_bound(certificate)


def _stored_invariant(one: Invariant) -> _Invariant:
    graph, frame = one.barrier.encode()
    proofs = {name: encode_proof(proof) for name, proof in one.proofs.items()}
    return _Invariant(k=one.k, graph=graph, frame=frame, proofs=proofs)


def _stored_bound(one: Table | Drift) -> _Table | _Drift:
    core, rungs = _stored_invariant(one.core) if one.core else None, _packed(one.rungs)
    if isinstance(one, Table):
        return _Table(
            frame=one.frame.encode(),
            blocks=one.blocks,
            block_cells=one.block_cells,
            steps=one.steps,
            rungs=rungs,
            core=core,
        )
    graph, frame = one.logarithm.encode()
    return _Drift(
        rule=one.rule,
        k=one.k,
        a=one.a,
        b=one.b,
        floor=one.floor,
        graph=graph,
        frame=frame,
        cuts=_packed(one.cuts),
        rungs=rungs,
        core=core,
    )


def _loaded(one: _Any, size: int) -> Certificate:
    match one:
        case _Invariant():
            return _loaded_invariant(one, size)
        case _Pinned():
            return Pinned(one.upper_ends, _loaded_bound(one.certificate, size))
        case _:
            return _loaded_bound(one, size)


def _loaded_invariant(one: _Invariant, size: int) -> Invariant:
    proofs = {name: decode_proof(proof) for name, proof in one.proofs.items()}
    return Invariant(Barrier.decode(one.graph, one.frame, size), one.k, proofs)


def _loaded_bound(one: _Table | _Drift, size: int) -> Table | Drift:
    core = _loaded_invariant(one.core, size) if one.core else None
    rungs = _unpacked(*one.rungs)
    if isinstance(one, _Table):
        frame = Frame.decode(one.frame, size)
        return Table(frame, one.blocks, one.block_cells, rungs, one.steps, core)
    logarithm, cuts = Barrier.decode(one.graph, one.frame, size), _unpacked(*one.cuts).ravel()
    return Drift(one.rule, one.k, logarithm, one.floor, one.a, one.b, cuts, rungs, core)


def _packed(array: Bytes) -> tuple[int, bytes]:
    return len(array), zlib.compress(array.tobytes())


def _unpacked(rows: int, data: bytes) -> Bytes:
    flat = np.frombuffer(zlib.decompressobj().decompress(data, _MAX_ARRAY_BYTES), np.uint8)
    if not 0 < rows <= _MAX_ARRAY_BYTES or len(flat) % rows:
        raise Damaged("an array in a certificate does not have the length that it states")
    return flat.reshape(rows, len(flat) // rows).copy()
