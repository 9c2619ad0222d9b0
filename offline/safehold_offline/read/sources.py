"""A user's files, each read once, so that what is proved is what the evidence keeps."""

import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited


@dataclass(frozen=True)
class Source:
    """One file. Readers take this in place of a path, and reach other files by `beside`."""

    name: str  # relative to `folder`
    folder: Path | None  # None: only `kept` can be read, as when checking evidence
    kept: dict[str, bytes] = field(default_factory=dict)  # shared with every file beside it
    used: set[str] = field(default_factory=set)  # likewise: the names of those that were read

    @classmethod
    def at(cls, path: Path | str) -> "Source":
        return cls(Path(path).name, Path(path).parent)

    def beside(self, reference: str) -> "Source":
        """The file that this one names."""
        name = posixpath.join(posixpath.dirname(self.name), reference.replace("\\", "/"))
        return Source(name, self.folder, self.kept, self.used)

    @property
    def path(self) -> Path:
        """For messages."""
        return Path(self.folder or "", self.name)

    def read(self, limit_bytes: int) -> bytes:
        if self.name not in self.kept:
            if self.folder is None:
                raise InputError(self.name, "is not in the evidence")
            self.kept[self.name] = read_limited(self.path, limit_bytes)
        self.used.add(self.name)
        return self.kept[self.name]

    def text(self, limit_bytes: int) -> str:
        try:
            return self.read(limit_bytes).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(
                self.path, "is not UTF-8 text", "Save it as UTF-8.", place=f"byte {error.start}"
            ) from error
