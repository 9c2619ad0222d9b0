"""Writes the files with which a microcontroller is programmed."""

import os
import tempfile
from pathlib import Path

from safehold_offline.report.output.folder import claimed
from safehold_runtime.authentication import read_link_key
from safehold_runtime.bundle import load_bundle
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_runtime.image import ENVELOPE_BYTES, MAX_BUNDLE_BYTES, bundle_file, read_public_key
from safehold_runtime.needs import needs_of
from safehold_runtime.port import DEFAULT_BAUD
from safehold_sim.boards.cortex import stm32f405

# Slower, the UART's divider overflows. Faster, a byte is shorter than the usual write of a word.
_BAUDS = range(2400, 460_801)


def write_firmware(
    build: Path,
    trust: Path,
    out: Path,
    *,
    link_key: Path | None = None,
    crystal_mhz: int | None = None,
    baud: int = DEFAULT_BAUD,
) -> list[Path]:
    """For the STM32F405. Raises `BundleRefused` unless `trust` signed the bundle."""
    if baud not in _BAUDS:
        remedy = f"Give {_BAUDS[0]:,} to {_BAUDS[-1]:,}."
        raise InputError("--baud", f"the {stm32f405.NAME} cannot keep {baud:,}", remedy)
    if (out / "evidence").exists():  # whose list of files would be replaced
        raise InputError(out, "holds a build", f"Give a folder of its own, such as {out}/firmware.")
    key, bundle = read_public_key(trust), read_limited(bundle_file(build), MAX_BUNDLE_BYTES)
    plan, secret = load_bundle(bundle, key), read_link_key(link_key) if link_key else None
    if lacking := stm32f405.shortfall(needs_of(plan, len(bundle) - ENVELOPE_BYTES)):
        problem = f"does not fit the {stm32f405.NAME}, which would need {lacking}"
        raise InputError(build, problem, "Use smaller networks, or a Linux board.")
    settings = stm32f405.Settings(key.public_bytes_raw(), secret, crystal_mhz or 0, baud)
    with claimed(out) as folder, tempfile.TemporaryDirectory(prefix="safehold-") as scratch:
        store = stm32f405.store_with(bundle, plan.counter)
        files = {
            x.name: x.read_bytes() for x in stm32f405.write_image(Path(scratch), settings, store)
        }
        usual = os.umask(0o077)  # each file holds the link key
        try:
            os.umask(0o077 if secret else usual)
            folder.replace(files.items(), list(files), listed=True)
        finally:
            os.umask(usual)
    return [out / name for name in files]
