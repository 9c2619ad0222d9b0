"""The output folder of `certify`, `barrier`, `verify` and `prove`."""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from safehold_offline.model.evidence import Evidence
from safehold_offline.report.junit import JUNIT, is_our_junit
from safehold_offline.report.output.files import head, unused, writing
from safehold_offline.report.output.folder import LISTING, Folder, claimed
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited

EARLIER = "earlier"
_BUNDLE, _PAYLOAD, _RUNS = "bundle.bin", "payload.bin", "runs"
# One run's results never stay beside another's.
_RESULTS = (_BUNDLE, _PAYLOAD, "evidence", "certificates", "counterexamples", "plots")
_REPORTS = ("report.html", JUNIT)  # only `certify` writes them

_log = logging.getLogger("safehold")


@contextmanager
def proof_folder(path: Path, *, certifying: bool = False) -> Iterator["ProofFolder"]:
    """Fails before the work starts if writing its results would after it."""
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
    with claimed(path, _is_added_by_us) as folder:
        folder.require_own([*_RESULTS, *_REPORTS * certifying])
        if not certifying and (path / _BUNDLE).exists():
            raise InputError(path, "holds a signed build", "Choose another output folder.")
        yield ProofFolder(folder)


@contextmanager
def optional_proof_folder(path: Path | None) -> Iterator["ProofFolder | None"]:
    with ExitStack() as stack:
        yield stack.enter_context(proof_folder(path)) if path else None


class ProofFolder:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def write(self, evidence: Evidence, others: Mapping[str, bytes] = {}) -> None:
        """Replace the results by this evidence and these files, by relative name.

        A signed build that no other takes the place of moves to `earlier/`, whole. So do the
        bench's results, once the bundle that they flew is no longer the folder's.
        """
        folder, path = self._folder, self._folder.path
        files = {f"evidence/{name}": data for name, data in evidence.files().items()} | {**others}
        stale, moving = [*_RESULTS, *filter(folder.owns, _REPORTS)], []
        before = (path / _PAYLOAD).read_bytes() if folder.owns(_PAYLOAD) else b""
        is_same = before == files.get(_PAYLOAD)
        if (path / _BUNDLE).exists() and _BUNDLE not in files:
            if is_same:  # it is the signed form of these very results
                files[_BUNDLE] = (path / _BUNDLE).read_bytes()
            else:
                moving += [*stale, LISTING]
        if not is_same and _holds_flights(path / _RUNS):
            with claimed(path / _RUNS):  # refuses while a flight is under way
                moving.append(_RUNS)
        aside = unused(path / EARLIER / hashlib.sha256(before).hexdigest()[:12])
        folder.replace(
            files.items(), stale, {x: f"{EARLIER}/{aside.name}/{x}" for x in moving}, listed=True
        )
        if moving:
            what = "signed build is" if _BUNDLE in moving else "bundle's flights are"
            _log.warning("The earlier %s now in %s", what, aside)


def _is_added_by_us(path: Path) -> bool:
    """By `sign`, which signs the payload beside it, or as another command's JUnit XML."""
    if path.name != _BUNDLE:
        return path.name == JUNIT and is_our_junit(head(path))
    # Imported late, so that `prove` starts without numpy and cryptography.
    from safehold_runtime.bundle import BundleRefused, open_image
    from safehold_runtime.image import MAX_BUNDLE_BYTES

    try:
        bundle, payload = (
            read_limited(x, MAX_BUNDLE_BYTES) for x in (path, path.parent / _PAYLOAD)
        )
        return bool(open_image(bundle, None) == payload)
    except (InputError, BundleRefused):
        return False


def _holds_flights(runs: Path) -> bool:
    return any(b'"simulated_plant":' in head(log) for log in runs.glob("*.jsonl"))
