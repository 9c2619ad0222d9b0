"""Flips seeded bits in a flying board, and sees what comes of each."""

import random
from collections import defaultdict

from safehold_runtime import flight
from safehold_runtime.bundle import load_bundle
from safehold_runtime.events import Event, EventKind, Finding, Restart
from safehold_runtime.flash import SECTOR_BYTES


def most_periods(bundle):
    """Within which any flip in a bundle is found: the C core scrubs a sector a period."""
    return -(-len(bundle) // SECTOR_BYTES)


def inject(rig, bundle, sample_at, places, count, seed=0):
    """For each place, the periods that each flip took to be reported; 1 is the very next.

    `places` maps a name to a range of the bundle, or to a place in RAM. Every report before the
    one that tells of a flip must be just what a board with no flip gives.
    """
    rng, found = random.Random(seed), defaultdict(list)
    plan = load_bundle(bundle, None)
    ground, twin, period = rig.ground(), flight.start(plan, Restart.ACTIVATED), 0
    ground.upload(bundle)

    def fly():
        nonlocal period, twin
        sample, period = sample_at(period), period + 1
        report = ground.tick(sample)
        causes = (Restart.BUNDLE_DAMAGED, Restart.FAULT)
        restarted = [one for one in causes if Event(EventKind.STARTED, one).word in report.events]
        if restarted:
            twin = flight.start(plan, restarted[0], twin.kept)
        if broken := report.findings & Finding.MODE_STATE_BROKEN:
            assert not report.armed
            twin.complement = twin.latches
        assert repr(report) == repr(flight.step(twin, sample))
        return restarted or broken

    for number in range(count):
        name, place = list(places.items())[number % len(places)]
        for _ in range(rng.randrange(1, 4)):
            assert not fly()
        if isinstance(place, str):
            rig.flip(place, rng.randrange(2**20), rng.randrange(8))
        else:
            while not ground.hello().has_spare:
                assert not any(fly() for _ in range(most_periods(bundle)))
            rig.flip_loaded(rng.choice(place), rng.randrange(8))
        periods = next((n for n in range(1, most_periods(bundle) + 1) if fly()), None)
        assert periods, f"flip {number}, in {name}, went unnoticed"
        found[name].append(periods)
    return found
