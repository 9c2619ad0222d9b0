"""What a network has to satisfy for a property to hold, and the check of evidence that it does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from safehold_offline.check.engine.rewrites import loosened
from safehold_offline.check.engine.splits import check_stored_proof
from safehold_offline.check.network.tails import Softmax, before_arg_max
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, over_reals
from safehold_offline.model.cores import cores
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.network import Network
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.property import Arithmetic, Case, Constraint, Property
from safehold_offline.model.verdict import Checked, Damaged, Proved, Rejected
from safehold_offline.read.question import read_question
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph

_ARITHMETICS: dict[str, Arithmetic] = {"float32": "float32", "real": "real"}


def property_obligations(
    network: Network, claim: Property, arithmetic: Arithmetic
) -> Iterator[Obligation]:
    """One obligation for each box, with one goal for each case: that some constraint fails.

    Inputs are real numbers. In float32 they are rounded to nearest on their way into the network.
    A strict constraint counts as met at equality, which can only make the goal harder.
    """
    inputs, all_cases = network.graph.inputs, claim.cases
    if arithmetic == "float32":
        network = replace(network, graph=loosened(network.graph), body=loosened(network.body))
    if network.arg_max:
        all_cases = tuple(before_arg_max(all_cases, inputs, network.body.outputs))
    by_box: dict[Box, list[Case]] = {}
    for case in all_cases:
        by_box.setdefault(case.box, []).append(case)
    for number, (box, cases) in enumerate(by_box.items(), start=1):
        constraints = list(dict.fromkeys(one for case in cases for one in case.constraints))
        position = {one: index for index, one in enumerate(constraints)}
        lower, upper = box.outer()
        yield Obligation(
            name=f"box-{number}",
            graph=_values_of(constraints, network, rounded=arithmetic == "float32"),
            lower=lower,
            upper=upper,
            premises=(),
            goals=tuple(tuple(position[one] for one in case.constraints) for case in cases),
        )


def _values_of(constraints: list[Constraint], network: Network, *, rounded: bool) -> Graph:
    """A value for each constraint, which is at least 0 wherever that constraint holds."""
    inputs = network.graph.inputs
    mixed = any(min(one.weights) < inputs <= max(one.weights) for one in constraints)
    graph = network.graph if network.softmax and mixed else network.body
    builder = Builder(inputs)
    if rounded:
        outputs = builder.embed(graph, builder.cast(builder.input))
    else:
        outputs = builder.embed(over_reals(graph), builder.input)
    softmax = Softmax(outputs, rounded=rounded) if network.softmax and not mixed else None
    values = []
    for one in constraints:
        if softmax and min(one.weights) >= inputs:
            by_output = {index - inputs: weight for index, weight in one.weights.items()}
            values.append(softmax.restate(by_output, one.constant))
        else:
            variables = builder.gather([builder.input, outputs], list(one.weights))
            weights = [float(weight) for weight in one.weights.values()]
            values.append(builder.dense(variables, weights, float(one.constant), exact=True))
    return builder.finish(builder.join(values) if values else outputs)


def proof_name(obligation: Obligation) -> str:
    return f"{obligation.name}.split"


def check_verify(evidence: Evidence) -> list[Checked]:
    from safehold_offline.read.evidence import proof_file, subjects  # `verify` needs no pydantic

    stated, output = evidence.settings.get("arithmetic", ""), evidence.settings.get("output")
    name = f"{' meets '.join(evidence.subjects)} ({stated}{f', output {output}' * bool(output)})"
    try:
        if stated not in _ARITHMETICS:
            raise Damaged("the evidence does not say whether the claim is in float32 or real")
        how = {"real": stated == "real", "drop": evidence.settings.get("unread") == "dropped"}
        network_file, property_file = subjects(evidence, 2)
        asked = read_question(network_file, property_file, output, **how)
        for obligation in property_obligations(asked.network, asked.claim, _ARITHMETICS[stated]):
            check_stored_proof(obligation, proof_file(evidence, proof_name(obligation)), cores())
    except Rejected as rejection:
        return [Checked(name, rejection)]
    except InputError as error:
        return [Checked(name, Damaged(str(error).splitlines()[0]))]
    return [Checked(name, Proved(evidence.proofs))]


def all_boxes(
    obligations: Sequence[Obligation], each: Sequence[Proved[bytes]]
) -> Proved[dict[str, bytes]]:
    """The property's proof, by file, from those of its boxes."""
    return Proved({proof_name(x): one.proof for x, one in zip(obligations, each, strict=True)})
