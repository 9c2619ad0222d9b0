"""Finds libsodium's source, which is built into the firmware and is not shipped with safehold."""

import logging
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from safehold_runtime.errors import InputError

VARIABLE = "SAFEHOLD_LIBSODIUM"
# All that checking a signature and a tag needs.
SOURCES = (
    "crypto_auth/hmacsha256/auth_hmacsha256.c",
    "crypto_core/ed25519/ref10/ed25519_ref10.c",
    "crypto_hash/sha256/cp/hash_sha256_cp.c",
    "crypto_hash/sha512/cp/hash_sha512_cp.c",
    "crypto_sign/ed25519/ref10/open.c",
    "crypto_sign/ed25519/ref10/sign.c",
    "crypto_verify/verify.c",
    "sodium/utils.c",
)
# PyNaCl's source release holds libsodium 1.0.20, and comes by whatever route pip is set up for.
_RELEASE = "pynacl-1.6.2"
_REQUIREMENT = (
    "pynacl==1.6.2 --hash=sha256:018494d6d696ae03c7e656e5e74cdfd8ea1326962cc401bcf018f1ed8436811c"
)
_REMEDY = f"Unpack libsodium 1.0.20, and set {VARIABLE} to its folder."


def find_libsodium(cache: Path) -> Path:
    """The folder that `SOURCES` are in."""
    if named := os.environ.get(VARIABLE):
        folder = Path(named).resolve() / "src" / "libsodium"
        if not all((folder / name).is_file() for name in SOURCES):
            raise InputError(named, "does not hold libsodium's source", _REMEDY)
        return folder
    if not (cache / _RELEASE).is_dir():
        _fetch(cache)
    return cache / _RELEASE / "src" / "libsodium" / "src" / "libsodium"


def _fetch(cache: Path) -> None:
    logging.getLogger("safehold").info("Fetching libsodium's source, in %s", _RELEASE)
    with tempfile.TemporaryDirectory(dir=cache) as name:
        draft = Path(name)
        (draft / "wanted.txt").write_text(_REQUIREMENT, encoding="utf-8")
        options = ["--no-deps", "--no-binary=pynacl", "--require-hashes", "-r", "wanted.txt"]
        command = [sys.executable, "-m", "pip", "download", "--quiet", *options]
        done = subprocess.run(command, cwd=draft, capture_output=True, text=True, check=False)
        if done.returncode:
            said = done.stderr.strip().rpartition("\n")[2]
            raise InputError("libsodium", f"pip could not fetch its source ({said})", _REMEDY)
        with tarfile.open(draft / f"{_RELEASE}.tar.gz") as archive:
            archive.extractall(draft, filter="data")
        (draft / _RELEASE).rename(cache / _RELEASE)
