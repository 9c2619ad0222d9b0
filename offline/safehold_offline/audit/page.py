"""An audit as a page."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from safehold_offline.audit import summary
from safehold_offline.audit.plots import plot_balances, plot_record
from safehold_offline.audit.run import Audit
from safehold_offline.report.page import machine, render_page, versions
from safehold_runtime.files import unreadable


def render_audit(done: Audit, inputs: Iterable[Path]) -> bytes:
    named = (path / "evidence" / "SHA256SUMS" if path.is_dir() else path for path in inputs)
    files = [path for path in dict.fromkeys(named) if path.is_file()]
    hashes = [(path.name, _sha256(path)) for path in files]
    return render_page(
        "audit.html",
        name=done.plant.name,
        craft=done.plant.craft,
        findings=done.findings,
        extent=summary.extent(done.record),
        words=summary,
        balances=plot_balances(done),
        recorded=plot_record(done),
        hashes=hashes,
        tools={"Tools": versions("safehold", "numpy", "scipy", "polars"), "Machine": machine()},
    )


def _sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise unreadable(path, error) from error
