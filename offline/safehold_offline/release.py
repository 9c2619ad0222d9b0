"""Signs a build apart from certifying it, so that only this step needs the flight key."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from safehold_offline.check.folder import BUNDLE, Review, check_folder
from safehold_offline.report.output.folder import claimed
from safehold_offline.signing import sign_payload
from safehold_runtime.bundle import decode_plan
from safehold_runtime.errors import InputError
from safehold_runtime.writing import write_whole


def sign_folder(folder: Path, key: Ed25519PrivateKey) -> Review:
    """Check a build, and sign it only if it passes."""
    if not (folder / "evidence").is_dir():
        return check_folder(folder)  # which says what is missing
    with claimed(folder):  # so that what is signed is still there, beside its evidence
        return _sign(folder, key)


def _sign(folder: Path, key: Ed25519PrivateKey) -> Review:
    review = check_folder(folder)
    if review.passed:
        if review.payload is None:
            raise InputError(folder, "holds no mission", "Give the --out folder of certify.")
        if review.assumes:
            problem = f"holds proofs that assume that {' and that '.join(review.assumes)}"
            raise InputError(folder, problem, "Certify the mission again, and sign that build.")
        counter = decode_plan(review.payload).counter
        write_whole(folder / BUNDLE, sign_payload(review.payload, counter, key))
    return review
