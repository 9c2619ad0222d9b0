"""Reads what `verify` is asked: a property, and as much of a network as that needs."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate

from safehold_offline.model.network import Network
from safehold_offline.model.property import Case, Constraint, Property
from safehold_offline.read.onnx import Translation
from safehold_offline.read.onnx_model import load_model, output_named, require_own_inputs
from safehold_offline.read.sources import Source
from safehold_offline.read.vnnlib import read_vnnlib
from safehold_offline.read.vnnlib_names import Names
from safehold_runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Question:
    network: Network
    claim: Property  # its cases number only the outputs that are read, and its names number all
    output: str | None  # the one that the user chose
    read: tuple[str, ...]  # the file's outputs that `network` has
    places: tuple[int, ...]  # of their values, among all that the property could name
    drops: bool  # whether any is left out


def read_question(
    source: Source, claim_source: Source, output: str | None, *, real: bool, drop: bool = True
) -> Question:
    """With `drop`, the outputs that no assertion reads are left out."""
    translation = Translation(source, output, real=real)
    model, shapes, shapeless = translation.model, {}, None
    if len(set(every := model.outputs)) < len(every):
        raise InputError(source.path, "lists an output twice", "Choose one with --output.")
    network = None if drop and every[1:] else translation.network(every)
    try:
        for name in every:
            shapes[name] = translation.shape(name)
    except InputError as error:
        shapeless = error  # which matters only to a property that counts past it
    names = Names(model.inputs, shapes, model.floats)
    try:
        claim = read_vnnlib(claim_source, names)
    except InputError as error:
        if stated := sum(n < names.inputs for n in names.numbered.values()):
            require_own_inputs(source, stated)
        raise shapeless or error from None
    ends = list(accumulate(map(math.prod, shapes.values()), initial=names.inputs))
    spans = dict(zip(shapes, map(range, ends, ends[1:]), strict=True))
    constraints = {one: None for case in claim.cases for one in case.constraints}
    used = {n for one in constraints for n in one.weights}
    read = tuple(x for x in spans if network or not used.isdisjoint(spans[x])) or every[:1]
    variables = [*range(names.inputs), *(n for name in read for n in spans.get(name, ()))]
    numbers = {old: new for new, old in enumerate(variables)}
    renumbered = {one: _renumbered(one, numbers) for one in constraints}
    cases = tuple(Case(x.box, tuple(renumbered[one] for one in x.constraints)) for x in claim.cases)
    places = tuple(n - names.inputs for n in variables[names.inputs :])
    network = network or translation.network(read)
    return Question(network, replace(claim, cases=cases), output, read, places, read != every)


def chosen_output(source: Source, given: str) -> str:
    """The name of the output that a user gave by its name or its number."""
    model = load_model(source)
    known = ", ".join(map(repr, model.floats))
    if (name := output_named(model, given)) is None:
        raise InputError(source.path, f"has no output {given!r}", f"Choose among {known}.")
    if given.isdecimal() and output_named(model, int(given)) not in (None, name):
        problem = f"{given} is the name of one output, and the number of another"
        raise InputError(source.path, problem, f"Rename them: {known}.")
    return name


def require_plain_numbering(source: Source, asked: Question) -> None:
    """Y_0 skips a label from scikit-learn. Another first integer may well be what it means."""
    model = load_model(source)
    if (
        asked.output
        or asked.claim.tensors
        or any(x.domain == "ai.onnx.ml" for x in model.proto.graph.node)
    ):
        return
    every = list(model.floats)
    if skipped := [x for x in every[: every.index(asked.read[-1])] if x not in model.outputs]:
        problem = f"its output {skipped[0]!r} holds integers, which Y_0 and so on would skip"
        raise InputError(
            source.path, problem, f"Choose one with --output: {', '.join(map(repr, every))}."
        )


def _renumbered(one: Constraint, numbers: dict[int, int]) -> Constraint:
    return replace(one, weights={numbers[n]: weight for n, weight in one.weights.items()})
