"""The signed envelope of a bundle: an MCUboot image, in one of two layouts.

The signature covers the header, the payload and the security counter. Every byte after them is
fixed, or is the digest, the key (or its hash) or the signature. So no byte can change unnoticed.
"""

import hashlib
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_runtime.refusal import BundleRefused, Refusal, require

MAX_BUNDLE_BYTES = 4 << 20
MAX_KEY_BYTES = 1 << 16
HEADER_BYTES = 32

_MAGIC = 0x96F3B83D
# Magic, load address, header size, protected size, payload size, flags, version and padding.
_HEADER = struct.Struct("<IIHHII12x")
_PROTECTED = struct.Struct("<8sI")  # tags, then the security counter
_PROTECTED_TAGS = struct.pack("<4H", 0x6908, _PROTECTED.size, 0x50, 4)
_TRAILER = struct.Struct("<8s32s16s32s4s64s")  # tags, digest, tags, key, tags, signature
_KEY_DER_PREFIX = bytes.fromhex("302a300506032b6570032100")  # RFC 8410
_TRAILER_TAGS = (
    struct.pack("<4H", 0x6907, _TRAILER.size, 0x10, 32),
    struct.pack("<2H", 0x02, len(_KEY_DER_PREFIX) + 32) + _KEY_DER_PREFIX,
    struct.pack("<2H", 0x24, 64),
)
_HASH_TRAILER = struct.Struct("<8s32s4s32s4s64s")  # imgtool's default has only the key's hash
_HASH_TRAILER_TAGS = (
    struct.pack("<4H", 0x6907, _HASH_TRAILER.size, 0x10, 32),
    struct.pack("<2H", 0x01, 32),
    _TRAILER_TAGS[2],
)
_DIGEST_ONLY_TAGS = struct.pack("<4H", 0x6907, 40, 0x10, 32)
ENVELOPE_BYTES = HEADER_BYTES + _PROTECTED.size + _TRAILER.size
MAX_PAYLOAD_BYTES = MAX_BUNDLE_BYTES - ENVELOPE_BYTES


@dataclass(frozen=True)
class Image:
    payload: memoryview  # in place
    counter: int


def verify_image(data: bytes | bytearray, trusted_key: Ed25519PublicKey | None) -> Image:
    """With no trusted key this shows that the payload is whole, but not who signed it."""
    require(len(data) <= MAX_BUNDLE_BYTES, Refusal.TOO_LARGE)
    require(len(data) >= HEADER_BYTES, Refusal.NOT_AN_IMAGE)
    magic, address, header_bytes, protected_bytes, payload_bytes, flags = _HEADER.unpack_from(data)
    require(
        (magic, address, header_bytes, protected_bytes, flags)
        == (_MAGIC, 0, HEADER_BYTES, _PROTECTED.size, 0),
        Refusal.NOT_AN_IMAGE,
    )
    payload_end = HEADER_BYTES + payload_bytes
    signed_end = payload_end + _PROTECTED.size
    require(not data.startswith(_DIGEST_ONLY_TAGS, signed_end), Refusal.UNSIGNED)
    hashed = data.startswith(_HASH_TRAILER_TAGS[0], signed_end)
    layout, tags = (_HASH_TRAILER, _HASH_TRAILER_TAGS) if hashed else (_TRAILER, _TRAILER_TAGS)
    require(len(data) == signed_end + layout.size, Refusal.WRONG_LENGTH)
    protected_tags, counter = _PROTECTED.unpack_from(data, payload_end)
    trailer = layout.unpack_from(data, signed_end)
    digest, named, signature = trailer[1::2]
    require((protected_tags, trailer[::2]) == (_PROTECTED_TAGS, tags), Refusal.ALTERED)
    require(hashlib.sha256(data[:signed_end]).digest() == digest, Refusal.ALTERED)
    key = None if hashed else named
    if trusted_key is not None:
        key = trusted_key.public_bytes_raw()
        expected = hashlib.sha256(_KEY_DER_PREFIX + key).digest() if hashed else key
        require(named == expected, Refusal.UNTRUSTED_KEY)
    try:
        if key:
            Ed25519PublicKey.from_public_bytes(key).verify(signature, digest)
    except (InvalidSignature, ValueError) as error:
        raise BundleRefused(Refusal.BAD_SIGNATURE) from error
    return Image(memoryview(data).toreadonly()[HEADER_BYTES:payload_end], counter)


def leading_image(data: bytes) -> bytes:
    """As much as the header claims, where other bytes may follow."""
    signed_end = HEADER_BYTES + int.from_bytes(data[12:16], "little") + _PROTECTED.size
    hashed = data.startswith(_HASH_TRAILER_TAGS[0], signed_end)
    return data[: signed_end + (_HASH_TRAILER if hashed else _TRAILER).size]


def open_image(data: bytes, trusted_key: Ed25519PublicKey | None) -> bytes:
    """The payload of an image that `verify_image` accepts."""
    return bytes(verify_image(data, trusted_key).payload)


def bundle_file(path: Path) -> Path:
    """A build's folder stands for the bundle in it."""
    return path / "bundle.bin" if os.path.isdir(path) else path  # noqa: PTH112 (it never raises)


def read_public_key(path: Path) -> Ed25519PublicKey:
    remedy = "Give the NAME.pub.pem that `safehold keygen NAME` wrote."
    try:
        key = load_pem_public_key(read_limited(path, MAX_KEY_BYTES))
    except (ValueError, UnsupportedAlgorithm) as error:
        raise InputError(path, "is not a public key in PEM form", remedy) from error
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(path, "is not an Ed25519 key", remedy)
    return key
