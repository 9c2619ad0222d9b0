"""What `check` found, as JUnit XML."""

from collections.abc import Callable
from pathlib import Path

from safehold_offline.check.folder import BUNDLE, PAYLOAD, Review
from safehold_offline.report.junit import Case, junit_xml
from safehold_offline.report.output.files import require_writable, write_files
from safehold_runtime.verdict import Word

_UNCLAIMED = "not proved: the bundle does not make this claim"


def with_junit(check: Callable[[], Review], junit: Path, folder: Path, key: Path | None) -> Review:
    inputs = [key, folder / BUNDLE, folder / PAYLOAD, *(folder / "evidence").rglob("*")]
    require_writable([junit], filter(None, inputs))
    review = check()
    cases = [
        Case("check", one.name, output=f"likely: {one.failure}")
        if one.verdict is Word.LIKELY
        else Case("check", one.name, one.failure)
        for one in review.claims
    ]
    cases += [Case("check", name, _UNCLAIMED, required=False) for name in review.unclaimed]
    write_files({junit: junit_xml("check", cases)})
    return review
