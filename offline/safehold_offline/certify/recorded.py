"""Compares a mission's policy with the pairs recorded in training, and explains a mismatch."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from safehold_offline.model.builder import Builder
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import MissionLoop
from safehold_offline.model.obligation import Reals
from safehold_offline.read.onnx_model import load_model
from safehold_offline.read.policy import PolicyFile
from safehold_offline.read.policy_network import PolicyNetwork
from safehold_runtime.errors import InputError

TOLERANCE = 0.01  # of each recorded column's range, which leaves room for rounded decimals
_ROWS_TO_EXPLAIN = 200
_MOST_SWAPS, _MOST_STEPS = 2000, 2000


def require_recorded_actions(policy: PolicyFile, loops: Sequence[MissionLoop]) -> int:
    """Raises InputError on a mismatch. Returns the number of pairs."""
    table = policy.table
    if table.recorded is None:
        return 0
    from safehold_offline.certify.pairs import read_pairs  # polars is slow to load

    path = policy.path.parent / table.recorded.replace("\\", "/")
    commands = [f"{loop.name}.{command.name}" for loop in loops for command in loop.commands]
    columns = read_pairs(path, [*table.observation, *table.action], commands)
    if policy.memory:  # each step then takes a call of its own
        columns = {name: rows[:_MOST_STEPS] for name, rows in columns.items()}
    seen, done = (
        np.array([columns[n] for n in names]).T for names in (table.observation, table.action)
    )

    def mismatch(names: Sequence[str], ours: Reals, theirs: Reals) -> str:
        row, column = divmod(int(_misses(ours, theirs).argmax()), len(names))
        return (
            f"does not match the mission's policy: in pair {row + 1}, {names[column]} is "
            f"{theirs[row, column]:.4g}, and the mission gives {ours[row, column]:.4g}"
        )

    with np.errstate(all="ignore"):
        actions = _actions(policy, seen)
        if not _agree(actions, done):
            some = slice(None, None, 1 + len(seen) // _ROWS_TO_EXPLAIN)
            some = slice(_ROWS_TO_EXPLAIN // 10) if policy.memory else some
            cause = next(_causes(policy, seen[some], done[some]))
            raise InputError(path, mismatch(table.action, actions, done), f"Likely cause: {cause}.")
        scaled = [
            evaluate_ideal(x.network.graph, actions).clip(
                x.network.limits.lower, x.network.limits.upper
            )
            for x in loops
        ]
        for name, ours in zip(commands, (x[:, None] for one in scaled for x in one.T), strict=True):
            if name in columns and not _agree(ours, columns[name][:, None]):
                cause = "Likely cause: the action is right, but not network.command or its limits."
                raise InputError(path, mismatch([name], ours, columns[name][:, None]), cause)
    return len(seen)


def _causes(policy: PolicyFile, seen: Reals, done: Reals) -> Iterator[str]:
    """First the changes that make the mismatch go away, and then guesses."""
    table, ours = policy.table, _actions(policy, seen)
    for cause, changed in _changes(policy):
        if _agree(_actions(changed, seen), done):
            yield cause
    if _agree(np.tanh(_actions(_with(policy, clip=None), seen)), done):
        yield "the actions were squashed by tanh, which the export leaves out"
    order = [_misses(ours, one[:, None]).max(axis=0).argmin() for one in done.T]
    if _agree(ours[:, order], done):
        yield "the actions are in another order than policy.action"
    if scaling := _scaling(ours, done):
        gain, offset = scaling
        yield (
            f"the recorded actions are scaled, by {gain:.3g} with an offset of {offset:.2f}. "
            "Record them as the policy gives them, and put the scaling in network.command"
        )
    names, swaps = list(table.observation), _MOST_SWAPS // (10 if policy.memory else 1)
    for i, j in itertools.islice(itertools.combinations(range(len(names)), 2), swaps):
        swapped = seen.copy()
        swapped[:, [i, j]] = seen[:, [j, i]]
        if _agree(_actions(policy, swapped), done):
            yield f"{names[i]} and {names[j]} are swapped in policy.observation"
    if _looks_sampled(seen, ours, done):
        yield "the actions were sampled. Record them with deterministic=True"
    if policy.memory:
        yield "the rows are not one episode from its start, or the history or state is wrong"
    if table.normalise is None:
        yield (
            "the policy was trained on normalised observations, and the export leaves that out. "
            "State the mean and variance from training in policy.normalise"
        )
    yield "the network or its normalisation is from another checkpoint, or the units differ"


def _scaling(ours: Reals, done: Reals) -> tuple[float, float] | None:
    """If a gain and an offset for each action explain the difference, the largest of those."""
    spreads = ours.std(axis=0)
    if not ((spreads > 0) & np.isfinite(spreads)).all():
        return None
    lines = np.array([np.polyfit(x, y, 1) for x, y in zip(ours.T, done.T, strict=True)])
    gains, offsets = lines.T
    gain, offset = lines[(np.abs(gains - 1) + np.abs(offsets)).argmax()]
    return (gain, offset) if _agree(ours * gains + offsets, done) else None


def _looks_sampled(seen: Reals, ours: Reals, done: Reals) -> bool:
    """Sampling noise is new at each step. The error of a wrong network follows the observation."""
    error, known = ours - done, np.column_stack((seen, ours, np.ones(len(seen))))
    if len(seen) <= 4 * known.shape[1] or not np.isfinite(error).all():
        return False
    left = error - known @ np.linalg.lstsq(known, error)[0]
    return bool(left.std() > 0.8 * error.std() and error.std() < 0.8 * done.std())


def _changes(policy: PolicyFile) -> Iterator[tuple[str, PolicyFile]]:
    if scaling := policy.table.normalise:
        yield (
            "observations are normalised twice. Either the export does it, or the recorded ones "
            "are normalised already",
            _with(policy, normalise=None),
        )
        squares = scaling.model_copy(update={"variance": [x * x for x in scaling.variance]})
        yield "normalise.variance holds standard deviations", _with(policy, normalise=squares)
        for clip in (None, 5, 10):
            clipping = scaling.model_copy(update={"clip": clip})
            yield (
                f"normalise.clip should be {clip or 'left out'}",
                _with(policy, normalise=clipping),
            )
    yield "policy.clip should be [-1, 1]", _with(policy, clip=(Fraction(-1), Fraction(1)))
    yield "policy.clip should be left out", _with(policy, clip=None)
    for output in load_model(policy.network.source).outputs:
        table = policy.table.model_copy(update={"output": output})
        with suppress(InputError):
            other = PolicyNetwork(policy.path, policy.network.source, table)
            yield f"policy.output should be {output!r}", replace(policy, network=other)
    if policy.table.history > 1:
        other_start = {"zeros": "first", "first": "zeros"}[policy.table.history_start]
        yield (
            f"policy.history_start should be {other_start!r}",
            _with(policy, history_start=other_start),
        )


def _with(policy: PolicyFile, **changes: object) -> PolicyFile:
    return replace(policy, table=policy.table.model_copy(update=changes))


def _actions(policy: PolicyFile, seen: Reals) -> Reals:
    builder, (observation, memory) = Builder.with_parts(seen.shape[1], policy.memory)
    graph = builder.finish(builder.join(policy.act(observation, memory)))
    if not policy.memory:
        parts = np.array_split(seen, 1 + len(seen) // 4096)
        return np.concatenate([evaluate_ideal(graph, part) for part in parts])
    steps = [np.zeros(graph.outputs)]
    for row in seen:
        steps.append(evaluate_ideal(graph, np.append(row, steps[-1][: policy.memory])))
    return np.array(steps)[1:, policy.memory :]


def _misses(ours: Reals, theirs: Reals) -> Reals:
    """In tolerances."""
    allowed = TOLERANCE * (np.ptp(theirs, axis=0) + 0.01 * np.abs(theirs).max(axis=0)) + 1e-30
    return np.asarray(np.nan_to_num(np.abs(ours - theirs) / allowed, nan=np.inf))


def _agree(ours: Reals, theirs: Reals) -> bool:
    return bool(_misses(ours, theirs).max() <= 1)
