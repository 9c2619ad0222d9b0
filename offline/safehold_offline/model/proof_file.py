"""A split proof for one box, as bytes: a header, and its arrays compressed together."""

import struct
import zlib

import numpy as np

from safehold_offline.model.obligation import Multipliers, SplitProof, Tree
from safehold_offline.model.verdict import Damaged

FORMAT = 1
MAX_PROOF_BYTES = 1 << 30  # once unpacked

_MAGIC = b"SHSPLIT\0"
_HEADER = struct.Struct("<8sHHIII")  # magic, format, flags, splits, goals of leaves, entries
_REFINE, _WIDE = 1, 2
_TYPES = [np.dtype(code) for code in ("<i4", "<i4", "<f8", "<i4", "<i4", "<f8")]


def encode_proof(proof: SplitProof) -> bytes:
    arrays = *proof.tree[:3], *proof.multipliers
    body = b"".join(np.asarray(a, t).tobytes() for a, t in zip(arrays, _TYPES, strict=True))
    counts = len(proof.tree.parent), len(proof.multipliers.counts), len(proof.multipliers.value)
    return _HEADER.pack(_MAGIC, FORMAT, proof.refine + _WIDE * proof.wide, *counts) + zlib.compress(
        body, level=1
    )


def decode_proof(data: bytes) -> SplitProof:
    try:
        magic, version, flags, splits, goals, entries = _HEADER.unpack_from(data)
        counts = [splits] * 3 + [goals] + [entries] * 2
        ends = np.cumsum([0] + [n * t.itemsize for n, t in zip(counts, _TYPES, strict=True)])
        if (magic, version) != (_MAGIC, FORMAT) or ends[-1] > MAX_PROOF_BYTES:
            raise Damaged(f"a proof is not a split proof of format {FORMAT} within the size limit")
        body = zlib.decompressobj().decompress(data[_HEADER.size :], int(ends[-1]) + 1)
    except (struct.error, zlib.error) as error:
        raise Damaged("a split proof is damaged") from error
    if len(body) != ends[-1]:
        raise Damaged("a split proof does not have the length that it states")
    parent, value, threshold, *multipliers = (
        np.frombuffer(body, dtype, count, start).astype(dtype.type)
        for dtype, count, start in zip(_TYPES, counts, ends, strict=False)
    )
    how = bool(flags & _REFINE), bool(flags & _WIDE)
    return SplitProof(Tree(parent, value, threshold), Multipliers(*multipliers), *how)
