"""Makes the next zonotope from a stage's forms, and keeps its generators few."""

import math

from safehold_offline.check.reach.affine import (
    CENTRE,
    HIGH,
    LENGTH,
    LOW,
    LOWER,
    OWN,
    RADIUS,
    SIZE,
    START,
    SYMBOL,
    TINY,
    UPPER,
    Forms,
    Zonotope,
    combine,
    magnitudes,
)
from safehold_offline.model.compiled import subroutine
from safehold_offline.model.obligation import Indices, Reals

_AXIAL = 1e-9  # boxing a generator that scores less loses nothing worth keeping


@subroutine
def advance(
    zonotope: Zonotope, carried: Indices, forms: Forms, longest: int, most: int, spare: Reals
) -> None:
    """Afterwards there are at most `most` generators. Dimensions past those carried are 0."""
    facts, places, box, generators = forms.facts, forms.places, zonotope.box, zonotope.generators
    head, old = 1 + len(generators), zonotope.used[0]
    count = old + longest - head
    for j, x in enumerate(carried):
        form = forms.pool[places[x, START] : places[x, START] + places[x, LENGTH]]
        combine(spare[j, :count][:old], form[1:head], generators)
        symbols = spare[j, old:count]
        for k in range(len(symbols)):
            symbols[k] = form[head + k] if head + k < len(form) else 0.0
        if places[x, SYMBOL]:
            symbols[places[x, SYMBOL] - head] = facts[x, OWN]
    scores = forms.scratch[:count]
    _score(scores, spare[: len(carried)], spare[-1, :count])
    for k in range(zonotope.leading):
        scores[k] = math.inf
    threshold, kept = _threshold(scores, most - len(carried)), 0
    for j in range(len(generators)):
        box[CENTRE, j] = box[RADIUS, j] = box[LOWER, j] = box[UPPER, j] = 0.0
        for k in range(min(most, count + len(carried))):
            generators[j, k] = 0.0
    for j, x in enumerate(carried):
        row, kept = generators[j], 0
        boxed = 0.0 if places[x, SYMBOL] else facts[x, OWN]
        for k in range(count):
            if scores[k] > threshold:
                row[kept] = spare[j, k]
                kept += 1
            else:
                boxed += abs(spare[j, k])
        row[kept + j] = boxed + forms.slack * facts[x, SIZE] + TINY
        centre, radius = forms.pool[places[x, START]], magnitudes(row[: kept + len(carried)])
        reach = radius + forms.slack * (radius + abs(centre))
        box[CENTRE, j], box[RADIUS, j] = centre, radius
        box[LOWER, j] = max(facts[x, LOW], centre - reach)
        box[UPPER, j] = min(facts[x, HIGH], centre + reach)
    zonotope.used[0] = kept + len(carried)


@subroutine
def _score(scores: Reals, rows: Reals, greatest: Reals) -> None:
    """Girard's 1-norm less max-norm, in each dimension's own radius. Any scores would be sound."""
    for k in range(len(scores)):
        scores[k] = greatest[k] = 0.0
    for j in range(len(rows)):
        row = rows[j, : len(scores)]
        scale = 1 / (magnitudes(row) + TINY)
        for k in range(len(scores)):
            share = abs(row[k]) * scale
            scores[k] += min(share, greatest[k])
            greatest[k] = max(share, greatest[k])


@subroutine
def _threshold(scores: Reals, room: int) -> float:
    """At most `room` scores are above it. The finite ones are below the count of dimensions."""
    low, high, trial = _AXIAL, 1e6, _AXIAL
    for _ in range(12):
        above = 0
        for score in scores:
            above += score > trial
        if above <= room and trial == _AXIAL:
            return trial
        low, high = (low, trial) if above <= room else (trial, high)
        trial = math.sqrt(low * high)
    return high
