"""The board under test, and how a run starts bundles on it."""

from safehold_runtime.ground import Ground
from safehold_runtime.link import Report
from safehold_runtime.port import Port
from safehold_sim.build import Build


class Target:
    """The bench's own board. The bundle is confirmed, so that a scenario can restart it."""

    def __init__(self, port: Port) -> None:
        self.port = port

    def greet(self, ground: Ground, patience_s: float | None = None) -> None:
        """Learn the sequence count."""
        ground.hello(patience_s)

    def start(self, ground: Ground, build: Build) -> None:
        """From reset, and with no bar or update that an earlier run left."""
        status = ground.hello()
        if status.staged_size:
            status = ground.revert()
        if status.bundle_sha256 == build.sha256:
            ground.lift()
        else:
            ground.upload(build.bundle)

    def is_ours(self, first: Report) -> bool:
        """Whether the start that this report opens is one that the bench brought about."""
        return True

    def activate(self, ground: Ground, sha256: bytes) -> None:
        ground.activate(sha256)
