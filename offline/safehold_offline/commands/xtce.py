"""`safehold xtce`."""

from pathlib import Path

import click

from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_runtime.refusal import BundleRefused
from safehold_runtime.verdict import Word


@click.command()
@click.argument("bundle", type=FILE)
@click.option("--out", type=FILE, required=True, metavar="XML", help="The file to write.")
@console.json_option
def xtce(bundle: Path, out: Path, as_json: bool) -> None:
    """Write the XTCE dictionary of the link to a board that flies BUNDLE.

    Beside it goes a configuration for Yamcs, in XML.yamcs. No file in that is ever replaced.
    """
    from safehold_offline.report.output.files import require_writable, write_files
    from safehold_offline.xtce import xtce_text
    from safehold_offline.yamcs_config import write_yamcs_config, yamcs_folder
    from safehold_runtime.bundle import load_bundle
    from safehold_runtime.image import MAX_BUNDLE_BYTES, bundle_file

    bundle = bundle_file(bundle)
    try:
        plan = load_bundle(read_limited(bundle, MAX_BUNDLE_BYTES), None)
    except BundleRefused as refusal:
        raise InputError(bundle, str(refusal), "Give the bundle.bin of a signed build.") from None
    require_writable([out], [bundle])
    text, folder = f"Wrote {out}.", yamcs_folder(out)
    if folder:
        kept = write_yamcs_config(folder, out)
        text += f" Yamcs's configuration is in {folder}."
        text += f" Kept as they were: {', '.join(kept)}." if kept else ""
    write_files({out: xtce_text(plan).encode()})
    fields = {"dictionary": str(out), "yamcs": str(folder) if folder else None}
    console.finish(as_json, Word.PASSED, text, fields)
