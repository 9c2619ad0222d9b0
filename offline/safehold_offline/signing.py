"""Ed25519 keys, and the signed MCUboot image that `imgtool` makes of a payload."""

import contextlib
import io
import tempfile
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from safehold_offline.report.output.files import writing
from safehold_runtime.authentication import new_link_key
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited, require_private
from safehold_runtime.image import HEADER_BYTES, MAX_KEY_BYTES, Image, verify_image
from safehold_runtime.writing import write_new


def generate_keys(name: Path) -> tuple[Path, Path]:
    """Write NAME.pem, for its owner's eyes only, and NAME.pub.pem: both or neither."""
    key = Ed25519PrivateKey.generate()
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    shared = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    private_path, public_path = Path(f"{name}.pem"), Path(f"{name}.pub.pem")
    _write_keys((private_path, secret, 0o600), (public_path, shared, 0o644))
    return private_path, public_path


def generate_link_key(name: Path) -> Path:
    """Write NAME.link, for its owner's eyes only."""
    _write_keys((path := Path(f"{name}.link"), new_link_key(), 0o600))
    return path


def _write_keys(*files: tuple[Path, bytes, int]) -> None:
    with contextlib.ExitStack() as undo:
        for path, data, mode in files:
            with writing(path):
                if path.exists():
                    remedy = "Keys are never overwritten. Choose another name."
                    raise InputError(path, "already exists", remedy)
                write_new(path, data, mode)
            undo.callback(path.unlink)
        undo.pop_all()


def read_private_key(path: Path) -> Ed25519PrivateKey:
    remedy = "Give the NAME.pem that `safehold keygen NAME` wrote."
    try:
        key = serialization.load_pem_private_key(read_limited(path, MAX_KEY_BYTES), password=None)
    except TypeError as error:
        raise InputError(path, "is protected by a password", "Give a key without one.") from error
    except (ValueError, UnsupportedAlgorithm) as error:
        raise InputError(path, "is not a private key in PEM form", remedy) from error
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(path, "is not an Ed25519 key", remedy)
    require_private(path)
    return key


def sign_payload(payload: bytes, counter: int, key: Ed25519PrivateKey) -> bytes:
    """The same payload, counter and key always give the same bytes."""
    # Imported here, so that reading a key needs no more than the base install.
    import imgtool.image
    import imgtool.keys
    import imgtool.version

    # The version from which imgtool's `--security-counter auto` would make this counter.
    version = imgtool.version.SemiSemVersion(
        counter >> 24, counter >> 16 & 0xFF, counter & 0xFFFF, 0
    )
    image = imgtool.image.Image(version, HEADER_BYTES, pad_header=True, security_counter=counter)
    # imgtool reads only files, and reports its progress on standard output.
    with tempfile.NamedTemporaryFile(suffix=".bin") as file:
        file.write(payload)
        file.flush()
        image.load(file.name)
    with contextlib.redirect_stdout(io.StringIO()):
        image.create(imgtool.keys.Ed25519(key), public_key_format="full", enckey=None)
    signed = bytes(image.payload)
    if verify_image(signed, key.public_key()) != Image(memoryview(payload), counter):
        raise RuntimeError("imgtool wrote an image with other content than it was given")
    return signed
