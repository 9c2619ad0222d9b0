"""What a table comes wrapped in: gzip, zip, and the encoding of its text."""

import gzip
import io
import lzma
import re
import zipfile
import zlib
from pathlib import Path

import chardet

from safehold_runtime.errors import InputError

# Far less than a plain file may have, since a small file must not take long to refuse.
MAX_UNPACKED_BYTES = 256 << 20
EXPORT = "Export it as CSV, TSV, xlsx or Parquet."
ZIP = b"PK\x03\x04"
_GZIP = b"\x1f\x8b"
# A table has too few letters to tell code pages apart, and a wrong guess would change a unit.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# A zipped file that is encrypted, or packed by an unknown method, raises RuntimeError.
_DAMAGE = OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError


def unpacked(path: Path, data: bytes, limit_bytes: int) -> bytes:
    """The one file that is compressed in this one, if any. A workbook stays zipped."""
    limit_bytes = min(limit_bytes, MAX_UNPACKED_BYTES)
    try:
        if data.startswith(_GZIP):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit_bytes + 1)
            require_within(path, len(data), limit_bytes)
        if data.startswith(ZIP):
            data = _unzipped(path, data, limit_bytes)
    except (zipfile.BadZipFile, *_DAMAGE) as error:
        remedy = "Copy it again, or unpack it first."
        raise InputError(path, f"cannot be unpacked ({str(error)[:120]})", remedy) from error
    return data


def _unzipped(path: Path, data: bytes, limit_bytes: int, outermost: bool = True) -> bytes:
    archive = zipfile.ZipFile(io.BytesIO(data))
    require_within(path, sum(one.file_size for one in archive.infolist()), limit_bytes)
    # This stops at the stated sizes, which the workbook's reader would take on trust.
    if damaged := archive.testzip():
        raise zipfile.BadZipFile(f"{damaged!r} is damaged")
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        return data
    # The Finder adds files of its own.
    names = [one for one in archive.namelist() if not re.search(r"/$|(^|/)\.(_|DS_Store)", one)]
    if len(names) != 1 or not outermost:
        problem = f"is an archive of {len(names):,} files" if outermost else "is zipped twice"
        raise InputError(path, problem, "Unpack it, and name the table that you want.")
    data = archive.read(names[0])
    return _unzipped(path, data, limit_bytes, outermost=False) if data.startswith(ZIP) else data


def require_within(path: Path, unpacked_bytes: int, limit_bytes: int) -> None:
    if unpacked_bytes > limit_bytes:
        problem = f"unpacks to more than the limit of {limit_bytes:,} bytes"
        raise InputError(path, problem, "Export a shorter stretch of time, or plain CSV.")


def as_utf8(path: Path, data: bytes) -> bytes:
    """A byte that means nothing becomes U+FFFD, which no number or unit may contain."""
    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise InputError(path, "is not text, a workbook or Parquet", EXPORT)
    return data.decode(found["encoding"], errors="replace").encode()
