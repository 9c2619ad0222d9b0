"""Audits a mission of loops: each next state against the one that its system file predicts."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
from scipy.linalg import null_space

from safehold_offline.audit import direct, latency
from safehold_offline.audit.findings import Assumption, Findings
from safehold_offline.audit.plant import Loop, Plant
from safehold_offline.audit.record import Array, Channel, Commands, Flags, Indices, Record, running
from safehold_offline.audit.windows import Balance, merged, spans_of, unrefuted, windows
from safehold_offline.model.ideal import evaluate_ideal
from safehold_runtime.verdict import Word

_NEEDS = "This needs the states and commands of every period, within the system file's ranges."
_CHUNK = 1 << 13
_CORNERS = 16
_MOST_DIRECTIONS = 12
_STEADY = 4  # intervals, below which a misfit has no shape to match


def audit_loops(plant: Plant, record: Record) -> Findings:
    found, states, commands = Findings(), 0, 0
    models = []
    for loop in plant.loops:
        own = slice(states, states := states + len(loop.states))
        given = slice(commands, commands := commands + len(loop.commands))
        sent = record.commands and replace(record.commands, sent=record.commands.sent[:, given])
        models.append(_Model(plant, loop, record, record.channels["states"][:, own], sent))
    timings = [model.audit(found) for model in models]
    rank = {Word.FAILED: 2, Word.PASSED: 1, Word.UNKNOWN: 0}  # all loops share one latency
    found.assumptions.append(max(timings, key=lambda one: rank[one.verdict]))
    wheels = plant.whole_mission.wheels if record.ticks and record.ticks.speeds.size else ()
    names = [wheel.name for wheel in wheels]
    if record.ticks and wheels:
        limits = np.array([wheel.speed_limit_rad_s for wheel in wheels])
        read = record.ticks.time_s, np.abs(record.ticks.speeds)
        found.assumptions.append(direct.wheel_speeds("speed_limit_rad_s", names, limits, *read))
    found.assumptions += direct.of_board(record, names)
    return found


class _Model:
    """One loop, linearised about each sample. Its unknowns are the noises, then disturbances."""

    def __init__(
        self, plant: Plant, loop: Loop, record: Record, states: Channel, commands: Commands | None
    ) -> None:
        self._plant, self._loop, self._record = plant, loop, record
        self._states, self._commands, self._size = states, commands, len(loop.states)
        self._names = [f"{loop.name}.sensor_noise.{name}" for name in loop.states]
        self._names += [f"{loop.name}.disturbance.{name}" for name in loop.disturbances]
        lower, upper = (loop.noise * loop.fault).outer()
        self._centres, self._radii = (lower + upper) / 2, (upper - lower) / 2
        low, high = loop.domain.outer()
        # An unknown that is stated as exact still needs a size at which to probe the plant.
        least = np.concatenate((high - low, 1 + np.abs(self._centres[self._size :]))) * 1e-7
        self._probes = np.maximum(self._radii, least)
        inside = np.asarray(((states.values >= low) & (states.values <= high)).all(axis=1))
        regular = np.abs(record.steps_s - plant.period_s) <= 0.02 * plant.period_s
        self._usable = record.joined & regular & inside[:-1] & inside[1:]
        self._start, self._end = record.time_s[:-1], record.time_s[1:]

    def audit(self, found: Findings) -> Assumption:
        """Adds all but the latency, which it returns."""
        stated_s, period_s, commands = self._plant.latency_s, self._plant.period_s, self._commands
        if commands:
            self._usable &= commands.known(self._start, self._end, stated_s, stated_s)
        if not self._usable.any() or (self._loop.commands and not commands):
            pairs = zip(self._names, self._radii.tolist(), strict=True)
            found.assumptions += [Assumption(*one, None, Word.UNKNOWN, _NEEDS) for one in pairs]
            return latency.judge_latency(self._record, stated_s, period_s, None, _NEEDS)
        balances = self._balances(stated_s)
        bounds = dict(zip(self._names, self._radii.tolist(), strict=True))
        title = f"Loop {self._loop.name} against its system file"
        found.traces += [one.trace(title, bounds) for one in balances]
        timing = self._timing(balances, bounds)
        if timing.verdict is Word.FAILED and timing.seen is not None and commands:
            self._usable &= commands.known(self._start, self._end, timing.seen, timing.seen)
            # The latency may have been the stated one for part of the time.
            pairs_ = zip(self._balances(stated_s), self._balances(timing.seen), strict=True)
            balances = [replace(x, misfit=np.minimum(x.misfit, y.misfit)) for x, y in pairs_]
            balances = [x.only(x.lags == 1) if len(timing.times) > 1 else x for x in balances]
        found.assumptions += self._judge(balances, bounds)
        return timing

    def _inputs(self, rows: Indices, latency_s: float) -> tuple[Array, bool]:
        """The plant's, with every unknown at its centre, and whether they part the period."""
        start, period_s = self._start[rows], self._plant.period_s
        parted = bool(self._loop.delayed_plant) and latency_s == self._plant.latency_s
        acting = []
        if commands := self._commands:
            delays = (period_s, 0) if parted else (latency_s,)
            acting = [commands.impulse(start, start + period_s, x) / period_s for x in delays]
        calm = np.tile(self._centres[self._size :], (len(rows), 1))
        states = self._states.values[rows] - self._centres[: self._size]
        return np.hstack((states, *acting, calm)), parted

    def _next(self, inputs: Array, parted: bool, moves: Array | None = None) -> Array:
        if moves is not None:
            between = np.zeros(inputs.shape[1] - len(moves))
            inputs = inputs + np.concatenate((moves[: self._size], between, moves[self._size :]))
        delayed = self._loop.delayed_plant
        return evaluate_ideal(delayed if parted and delayed else self._loop.plant, inputs)

    def _misses(self, rows: Indices, latency_s: float) -> Array:
        after = self._states.values[rows + 1] - self._centres[: self._size]
        return np.asarray(after - self._next(*self._inputs(rows, latency_s)))

    def _slopes(self, inputs: Array, parted: bool) -> Array:
        """By row, state and unknown: secants across each one's range."""
        moves = np.diag(self._probes)
        sides = [self._next(inputs, parted, x) - self._next(inputs, parted, -x) for x in moves]
        return np.asarray(np.stack(sides, axis=2) / (2 * self._probes))

    def _directions(self) -> Array:
        """The states, and mixes of them that the strongest disturbances leave alone."""
        rows = np.flatnonzero(self._usable)
        inputs = self._inputs(rows[:: 1 + len(rows) // 500], self._plant.latency_s)
        effects = np.nan_to_num(np.median(self._slopes(*inputs), axis=0)) * self._radii
        scales = np.maximum(np.abs(effects).sum(axis=1), self._probes[: self._size])
        pushes = (effects / scales[:, None]).T[self._size :]
        pushes = [x for x in sorted(pushes, key=lambda x: -x @ x) if x @ x > 1e-6][:4]
        found = list(np.eye(self._size))
        for count in range(min(len(pushes), self._size - 1), 0, -1):
            for chosen in combinations(pushes, count):
                for one in null_space(np.array(chosen)).T:
                    if np.abs(np.array(found) @ one).max() < 1 - 1e-6:
                        found.append(one)
        return np.asarray(np.array(found[: max(_MOST_DIRECTIONS, self._size)]) / scales)

    def _linearised(self, rows: Indices, latency_s: float, along: Array) -> tuple[Array, ...]:
        """Along each direction: the miss, the slopes, and what slopes and rounding leave out."""
        inputs, parted = self._inputs(rows, latency_s)
        middle, slopes = self._next(inputs, parted), self._slopes(inputs, parted)
        count = len(self._radii)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_CORNERS, count))
        if 2**count <= _CORNERS:
            signs = np.array(list(product((-1.0, 1.0), repeat=count)))
        curved = np.zeros((len(rows), len(along)))
        for moves in signs * self._radii:
            left = self._next(inputs, parted, moves) - middle - slopes @ moves
            curved = np.maximum(curved, np.abs(left @ along.T))
        if commands := self._commands:
            period_s, start = self._plant.period_s, self._start[rows]
            rounding = commands.rounding(start, start + period_s, latency_s) / period_s
            width = rounding.shape[1]
            for n in range(width):
                moved = inputs.copy()
                moved[:, self._size + n : self._size + width * (1 + parted) : width] += rounding[
                    :, [n]
                ]
                curved += np.abs((self._next(moved, parted) - middle) @ along.T)
        after = self._states.values[rows + 1] - self._centres[: self._size]
        return (after - middle) @ along.T, along @ slopes, curved

    def _balances(self, latency_s: float) -> list[Balance]:
        along, size = self._directions(), self._size
        self._along, count = along, len(self._usable)
        misses, curved = np.zeros((2, count, len(along)))
        slopes = np.zeros((count, len(along), len(self._radii)))
        rows = np.flatnonzero(self._usable)
        for part in np.array_split(rows, 1 + len(rows) // _CHUNK):
            misses[part], slopes[part], curved[part] = self._linearised(part, latency_s, along)
        defined = np.isfinite(misses + curved + slopes.sum(axis=2)).all(axis=1)
        misses[~defined], slopes[~defined], curved[~defined] = 0, 0, 0
        self._usable &= defined
        self._by_interval = misses, slopes
        first, last = windows(self._usable)
        rounding, time_s, found = self._states.rounding, self._record.time_s, []
        for n, direction in enumerate(along):
            # A reading's error enters one interval as its end, and the next through the plant.
            # So within a window, only the difference between the two is left.
            entering = np.abs(slopes[:, n])
            within = np.abs(slopes[:, n, :size] - direction)
            within = np.hstack((within, entering[:, size:])) * self._usable[:, None]
            weights, slack = {}, running(curved[:, n])
            slack = slack[last] - slack[first] + 1e-9
            for k, name in enumerate(self._names):
                sums = running(within[:, k])
                weights[name] = entering[first, k] + sums[last] - sums[first + 1]
                if k < size:
                    weights[name] += abs(direction[k])
                    sums = running(within[:, k] * rounding[:-1, k])
                    slack += entering[first, k] * rounding[first, k] + sums[last] - sums[first + 1]
                    slack += abs(direction[k]) * rounding[last, k]
            total = running(misses[:, n])
            found.append(
                Balance(time_s, first, last, np.abs(total[last] - total[first]), slack, weights)
            )
        return found

    def _timing(self, balances: list[Balance], bounds: dict[str, float]) -> Assumption:
        record, stated_s, period_s = self._record, self._plant.latency_s, self._plant.period_s
        if (commands := self._commands) is None:
            return latency.judge_latency(record, stated_s, period_s, None, "It has no commands.")
        reach = latency.MOST_PERIODS * period_s
        usable = self._usable & commands.known(self._start, self._end, 0, reach)
        allowed, broken = np.ones(self._by_interval[0].shape), np.zeros(len(usable), bool)
        for n, one in enumerate(balances):
            single = one.only(one.lags == 1)
            allowed[single.first, n] = single.allowed(bounds)
            broken[single.first] |= single.broken(bounds)
        scaled = self._along / np.median(allowed[self._usable], axis=0)[:, None]

        def effect(rows: Indices, latency_s: float) -> Array:
            inputs, parted = self._inputs(rows, latency_s)
            idle = inputs.copy()
            idle[:, self._size : inputs.shape[1] - len(self._loop.disturbances)] = 0
            return np.asarray((self._next(inputs, parted) - self._next(idle, parted)) @ scaled.T)

        def excess(rows: Indices, latency_s: float) -> Array:
            misses = np.abs(self._misses(rows, latency_s) @ self._along.T)
            return np.asarray((misses / allowed[rows]).max(axis=1))

        moved, rows = np.zeros(allowed.shape), np.flatnonzero(usable)
        for part in np.array_split(rows, 1 + len(rows) // _CHUNK):
            moved[part] = self._misses(part, stated_s) @ scaled.T + effect(part, stated_s)
        delay = latency.fit_delay(record, usable, moved, effect, stated_s, period_s)
        # Feedback ties the commands to the disturbances, which can explain a quarter of a misfit.
        if delay and latency.is_other(delay, stated_s, period_s) and delay.explained > 0.6:
            return latency.wrong_latency(stated_s, delay.latency_s, (delay.span,))
        rows = np.flatnonzero(broken & usable)
        other_s = latency.delay_that_mends(rows, excess, stated_s, period_s)
        if other_s is not None and np.median(excess(rows, other_s) / excess(rows, stated_s)) < 0.3:
            times = merged(spans_of(self._end, broken & usable), 10 * period_s)
            return latency.wrong_latency(stated_s, other_s, times)
        return latency.judge_latency(
            record, stated_s, period_s, delay, "The commands vary too little."
        )

    def _judge(self, balances: list[Balance], stated: dict[str, float]) -> list[Assumption]:
        bounds, results = dict(stated), {}
        while broken := [(x, flags) for x in balances if (flags := x.broken(bounds)).any()]:
            shown = [one.only(flags) for one, flags in broken]
            needs = {name: max(one.stretch(name, bounds) for one in shown) for name in self._names}
            if min(needs.values()) > 1e15:  # no one unknown explains it all, so take it in parts
                shown = [max(shown, key=lambda one: len(one.first))]
                needs = {name: shown[0].stretch(name, bounds) for name in self._names}
            times = merged(x for one in shown for x in one.times(one.broken(bounds)))
            name = self._likeliest(needs, times)
            seen = max(one.least(name, bounds) for one in shown)
            rivals = [x for x in self._names if x != name and needs[x] < 10 * needs[name]]
            detail = f"{' or '.join(rivals)} could explain it too." if rivals else ""
            results[name] = Assumption(name, stated[name], seen, Word.FAILED, detail, times)
            for rival in rivals:
                detail = f"It could also explain what is blamed on {name}."
                results.setdefault(
                    rival, Assumption(rival, stated[rival], None, Word.UNKNOWN, detail)
                )
            bounds[name] = 2 * seen
        return [results.get(x) or unrefuted(x, balances, bounds, stated[x]) for x in self._names]

    def _likeliest(self, needs: dict[str, float], times: tuple[tuple[float, float], ...]) -> str:
        """The unknown whose steady value best matches the misses, or else the least stretched."""
        misses, slopes = self._by_interval
        during: Flags = np.zeros(len(misses), bool)
        for start, end in np.searchsorted(self._record.time_s, times):
            during[start:end] = True
        shapes = slopes[during].copy()
        shapes[:, :, : self._size] -= self._along
        seen, shapes = misses[during].ravel(), shapes.reshape(-1, len(self._names))
        matches = (seen @ shapes) ** 2 / np.maximum((shapes**2).sum(axis=0) * (seen @ seen), 1e-300)
        least = min(needs.values())
        able = {
            x: match for x, match in zip(self._names, matches, strict=True) if needs[x] < 30 * least
        }
        best = max(able.values())
        if best > 0.8 and during.sum() >= _STEADY:
            able = {
                name: match for name, match in able.items() if 1 - match <= 2 * (1 - best) + 0.01
            }
        return min(able, key=needs.__getitem__)
