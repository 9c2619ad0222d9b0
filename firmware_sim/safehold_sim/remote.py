"""Flies trials on a machine that has none of the caller's files, and brings theirs back."""

import tempfile
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path

from safehold_runtime.files import read_limited
from safehold_runtime.image import MAX_KEY_BYTES
from safehold_runtime.writing import write_whole
from safehold_sim.plants.own import load_maker, read_source
from safehold_sim.results.outcome import Outcome
from safehold_sim.rig import ENDINGS, Flight, Rig
from safehold_sim.scenario.trial import Trial

Flown = tuple[Outcome, dict[str, bytes]]  # and its files, by their endings


@dataclass(frozen=True)
class PackedRig:
    rig: Rig
    trusted_key: bytes  # the public one
    plant: bytes | None  # a user's own

    @classmethod
    def of(cls, rig: Rig, trial: Trial) -> "PackedRig":
        plant = read_source(trial.simulator) if trial.is_own else None
        return cls(rig, read_limited(rig.trust, MAX_KEY_BYTES), plant)

    def fly(self, flights: Sequence[Flight]) -> list[Flown]:
        """In a worker process, whose working folder it borrows."""
        with tempfile.TemporaryDirectory(prefix="safehold-") as name, chdir(name):
            folder = Path(name)
            rig = replace(self.rig, trust=folder / "key.pem", out=folder / "out", scratch=folder)
            rig.trust.write_bytes(self.trusted_key)
            if self.plant is not None:
                simulator = Path(flights[0][0].simulator).name
                Path(simulator.rpartition(":")[0]).write_bytes(self.plant)
                load_maker.cache_clear()  # an earlier campaign's plant may have had this name
                flights = [(replace(trial, simulator=simulator), one) for trial, one in flights]
            flown = []
            for (trial, _), outcome in zip(flights, rig.fly(flights), strict=True):
                paths = {ending: rig.file(trial, ending) for ending in ENDINGS}
                flown.append((outcome, {e: p.read_bytes() for e, p in paths.items() if p.exists()}))
            return flown

    def unpack(self, flight: Flight, flown: Flown) -> Outcome:
        """Every name is the caller's own, so nothing that comes back says where to write."""
        (trial, unflown), (outcome, files) = flight, flown
        for ending in ENDINGS:
            if ending in files:
                write_whole(self.rig.file(trial, ending), files[ending])
        plot, sky = (self.rig.file(trial, x) if x in files else None for x in ("png", "sky.png"))
        return replace(outcome, name=unflown.name, log=unflown.log, plot=plot, sky=sky)
