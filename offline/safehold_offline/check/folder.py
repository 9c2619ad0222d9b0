"""Checks an output folder again, from its bundle and evidence alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from safehold_offline.check.mission import check_mission, unclaimed
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.verdict import (
    Absent,
    Checked,
    Damaged,
    Mismatched,
    Refused,
    Rejected,
    overall,
)
from safehold_offline.read.evidence import read_evidence
from safehold_runtime.bundle import BundleRefused, decode_plan, load_bundle, open_image
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_runtime.image import MAX_BUNDLE_BYTES
from safehold_runtime.verdict import Word

BUNDLE = "bundle.bin"
PAYLOAD = "payload.bin"


@dataclass(frozen=True)
class Review:
    claims: list[Checked]
    payload: bytes | None = None  # the very bytes that the claims are about
    unclaimed: Sequence[str] = ()  # claims of the mission that a passing bundle leaves out
    assumes: Sequence[str] = ()  # in place of those of them that a guarantee rests on
    signature: str = "none"  # or trusted, unchecked or rejected

    @property
    def verdict(self) -> Word:
        worst = overall(claim.verdict for claim in self.claims) if self.claims else Word.FAILED
        return Word.PASSED if worst is Word.PROVED else worst

    @property
    def passed(self) -> bool:
        return self.verdict is Word.PASSED


def check_folder(folder: Path, trusted_key: Ed25519PublicKey | None = None) -> Review:
    """With a key, the folder must also hold a bundle that is signed with it."""
    if not any((folder / name).exists() for name in ("evidence", BUNDLE, PAYLOAD)):
        remedy = "Give the --out folder of certify, barrier, verify or prove."
        raise InputError(folder, "holds no evidence", remedy)
    signed = (folder / BUNDLE).exists()
    try:
        payload = _payload(folder, trusted_key)
    except (Rejected, BundleRefused) as error:
        return Review(_failed("bundle", error), signature="rejected" if signed else "none")
    signature = "trusted" if trusted_key else "unchecked" if signed else "none"
    try:
        evidence = read_evidence(folder / "evidence")
    except Rejected as error:
        return Review(_failed("evidence", error), signature=signature)
    review = Review(check_evidence(evidence, payload), payload, signature=signature)
    if not (review.passed and payload):
        return review
    left_out = unclaimed(decode_plan(payload), evidence)
    assumes = dict.fromkeys(claim.otherwise for claim in left_out if claim.otherwise)
    return replace(review, unclaimed=[claim.name for claim in left_out], assumes=list(assumes))


def check_evidence(evidence: Evidence, payload: bytes | None = None) -> list[Checked]:
    try:
        if payload is None:
            from safehold_offline.check.standalone import check_standalone

            return check_standalone(evidence)
        if evidence.kind != "certify":
            raise Mismatched("no bundle belongs to this evidence")
        return check_mission(payload, evidence)
    except (Rejected, BundleRefused, InputError) as error:
        return _failed("evidence", error)


def _failed(name: str, error: Rejected | BundleRefused | InputError) -> list[Checked]:
    kind = Refused if isinstance(error, BundleRefused) else Damaged
    return [Checked(name, error if isinstance(error, Rejected) else kind(str(error)))]


def _payload(folder: Path, trusted_key: Ed25519PublicKey | None) -> bytes | None:
    bundle, payload = (
        read_limited(path, MAX_BUNDLE_BYTES) if path.exists() else None
        for path in (folder / BUNDLE, folder / PAYLOAD)
    )
    if bundle is None:
        if trusted_key is not None:
            raise Absent(f"there is no signed {BUNDLE}")
        return payload
    load_bundle(bundle, trusted_key)  # as a board would
    signed = open_image(bundle, trusted_key)
    if payload not in (None, signed):
        raise Mismatched(f"{PAYLOAD} is not what {BUNDLE} holds")
    return signed
