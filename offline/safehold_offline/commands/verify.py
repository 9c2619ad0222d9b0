"""`safehold verify`."""

import math
import re
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from safehold_offline.commands.options import evidence_option, search_options, verdict_option
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.verdict import Proved, Refuted, Unknown
from safehold_runtime import console
from safehold_runtime.commands.options import FILE

if TYPE_CHECKING:
    from safehold_offline.model.property import Arithmetic, Counterexample, Property
    from safehold_offline.networks.verification import Verification

_ANSWER = re.compile(rb"(sat|unsat|timeout|unknown)(\s*(\(|$)|\n\w+ \w+ \[)")


@click.command()
@click.argument("network", metavar="ONNX", type=FILE)
@click.argument("claim", metavar="VNNLIB", type=FILE)
@click.option(
    "--arithmetic",
    type=click.Choice(["float32", "real"], case_sensitive=False),
    default="float32",
    show_default=True,
    help="Allow for float32 rounding, or treat the network as exact.",
)
@click.option(
    "--engine",
    type=click.Choice(["safehold", "marabou"], case_sensitive=False),
    default="safehold",
    show_default=True,
    help="Marabou gives no proof, so its 'holds' is reported as unknown.",
)
@click.option("--output", metavar="NAME", help="Only this output: its name, or number from 1.")
@verdict_option("--result", _ANSWER.match, "Write VNN-COMP's result file here.")
@evidence_option
@search_options(default_timeout_s=300)
@console.json_option
def verify(
    network: Path,
    claim: Path,
    arithmetic: "Arithmetic",
    result: Path | None,
    out: Path | None,
    timeout_s: float,
    jobs: int | None,
    as_json: bool,
    **search: Any,
) -> None:
    """Prove that no input to a network meets a property's assertions."""
    from safehold_offline.jobs import Deadline, Workers

    deadline = Deadline.after(timeout_s)

    from safehold_offline.networks.verify import verify as decide
    from safehold_offline.report.output.files import require_writable, write_files

    require_writable([result], [network, claim])
    with ExitStack() as stack:
        folder = None
        if out:
            from safehold_offline.report.output.proofs import proof_folder

            folder = stack.enter_context(proof_folder(out))
        with Workers(jobs) as workers:
            done = decide(network, claim, workers, deadline, arithmetic, **search)
        answer, text, fields = _told(done, arithmetic)
        if folder:
            # Should the time run out before the files are read, earlier results still have to go.
            evidence = done.evidence or Evidence("verify", (network.name, claim.name), {}, {})
            found = {"counterexamples/result.txt": answer} if "counterexample" in fields else {}
            folder.write(evidence.stating(done.verdict.word), found)
        if result:
            write_files({result: answer})
    console.finish(as_json, done.verdict.word, text, fields)


def _told(done: "Verification", arithmetic: str) -> tuple[bytes, str, dict[str, object]]:
    """For the result file, for people, and for programs."""
    from safehold_offline.jobs.workers import TIMED_OUT

    fields: dict[str, object] = {"arithmetic": arithmetic}
    match done.verdict:
        case Proved():
            answer = "unsat\n"
            text = f"proved: no input meets the assertions, in {arithmetic} arithmetic"
        case Refuted(found) if done.claim:
            values, answer = _named_values(found, done.claim), _assignment(found, done.claim)
            text = f"refuted: this input meets the assertions, in {arithmetic} arithmetic\n"
            text += console.table([(f"  {name}", value) for name, value in values])
            fields |= {"counterexample": list(map(float, found.inputs)), "outputs": found.outputs}
        case Unknown(reason):
            answer = "timeout\n" if reason == TIMED_OUT.reason else "unknown\n"
            text = f"unknown: {reason}"
            fields["reason"] = reason
    return answer.encode(), text, fields


def _named_values(found: "Counterexample", claim: "Property") -> list[tuple[str, str]]:
    values = [repr(x) for x in (*map(float, found.inputs), *found.outputs)]
    if claim.tensors:
        return [
            (f"{one.name}[{','.join(map(str, index))}]", values[one.first + n])
            for one in claim.tensors
            for n, index in enumerate(product(*map(range, one.shape)))
        ]
    plain = [
        f"{side}_{n}"
        for side, x in (("X", found.inputs), ("Y", found.outputs))
        for n in range(len(x))
    ]
    return [(claim.names.get(n, plain[n]), value) for n, value in enumerate(values)]


def _assignment(found: "Counterexample", claim: "Property") -> str:
    """As the property's own version of VNN-LIB writes it."""
    values = iter(_named_values(found, claim))
    if not claim.tensors:
        return "sat\n(" + "\n ".join(f"({name} {value})" for name, value in values) + ")\n"
    lines = ["sat"]
    for one in claim.tensors:
        lines.append(f"{one.name} {one.kind} [{','.join(map(str, one.shape))}]")
        lines += (next(values)[1] for _ in range(math.prod(one.shape)))
    return "\n".join(lines) + "\n"
