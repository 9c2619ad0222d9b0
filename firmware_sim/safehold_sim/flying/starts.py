"""How a run starts bundles on a board that is the bench's own."""

from safehold_runtime.ground import Ground
from safehold_runtime.link import Report
from safehold_sim.build import Build

START_PATIENCE_S = 30.0  # a board's process may be starting on a busy machine


class Starts:
    """The bundle is confirmed and its bars are stored, so that a scenario can restart the board."""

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
