"""A loop's guard and verdicts as named bytes, for the cache and for other machines.

Hard has to be proved whole. Fine is proved whole, or no claim of it is.
"""

from collections.abc import Mapping
from dataclasses import astuple, replace

import numpy as np

from safehold_offline.barrier.falsifier import Run, Subject, replay
from safehold_offline.barrier.guard.search import LoopResult, LoopVerdict, Untried
from safehold_offline.barrier.subjects import loop_subject
from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.check.mission.safety_case import FINE_CLAIMS, HARD_CLAIMS, LoopCase
from safehold_offline.model.barrier import Frame
from safehold_offline.model.mission import MissionLoop
from safehold_offline.model.obligation import Obligation, SplitProof
from safehold_offline.model.proof_file import decode_proof, encode_proof
from safehold_offline.model.verdict import Proved, Refuted, Rejected, Unknown
from safehold_runtime.packed import read_graph, write_graph
from safehold_runtime.plan import Guard, Levels, Ranges
from safehold_runtime.sections import Reader, Writer


def encode_guard(result: LoopResult) -> dict[str, bytes] | None:
    """None unless Hard is proved."""
    verdicts = result.verdicts
    if not (result.case and all(isinstance(verdicts[kind], Proved) for kind in HARD_CLAIMS)):
        return None
    shapes = Writer()
    shapes.texts((result.shapes["outer"], result.shapes["inner"]))
    parts = _encode_case(result.case) | {"shapes": shapes.finish()}
    for kind, verdict in verdicts.items():
        match verdict:
            case Proved(proof):
                parts[kind] = encode_proof(proof)
            case Refuted(run):
                numbers = [x for row in run.rows for x in row]
                parts[f"{kind} run"] = np.array(numbers, "<f8").tobytes()
            case Untried(reason):
                parts[f"{kind} untried"] = reason.encode()
            case Unknown(reason):
                parts[f"{kind} unknown"] = reason.encode()
    return parts


def accept_guard(loop: MissionLoop, parts: Mapping[str, bytes]) -> LoopResult:
    """Checks each proof and replays each run. Raises Rejected, BundleRefused or KeyError."""
    has_fine = all(kind in parts for kind in FINE_CLAIMS)
    case = _decode_case(loop if has_fine else replace(loop, fine=None), parts)
    verdicts: dict[str, LoopVerdict] = {
        kind: checked(claim(case), parts[kind]) for kind, claim in HARD_CLAIMS.items()
    }
    for kind, claim in FINE_CLAIMS.items() if loop.fine else ():
        if has_fine:
            verdicts[kind] = checked(claim(case), parts[kind])
        elif kind == "nominal" and loop.fine and f"{kind} run" in parts:
            verdicts[kind] = Refuted(_replayed(loop_subject(loop, loop.fine), parts[f"{kind} run"]))
        elif f"{kind} untried" in parts:
            verdicts[kind] = Untried(parts[f"{kind} untried"].decode(errors="backslashreplace"))
        else:
            verdicts[kind] = Unknown(parts[f"{kind} unknown"].decode(errors="backslashreplace"))
    shapes = dict(zip(("outer", "inner"), Reader(parts["shapes"]).texts(2), strict=True))
    return LoopResult(verdicts, case, shapes)


def checked(obligation: Obligation, stored: bytes) -> Proved[SplitProof]:
    proof = decode_proof(stored)
    check_split_proof(obligation, proof)
    return Proved(proof)


def _encode_case(case: LoopCase) -> dict[str, bytes]:
    guard, out = case.guard, Writer()
    for numbers in (guard.box.lower, guard.box.upper, astuple(guard.levels)):
        out.floats(numbers)
    for graph in (guard.outer, guard.inner, guard.successor):
        write_graph(out, graph)
    return {
        "guard": out.finish(),
        "outer": case.outer_frame.encode(),
        "inner": case.inner_frame.encode(),
    }


def _decode_case(loop: MissionLoop, parts: Mapping[str, bytes]) -> LoopCase:
    source, y, u = Reader(parts["guard"]), len(loop.states), len(loop.commands)
    box, levels = Ranges(source.floats(y), source.floats(y)), Levels(*source.floats(4).tolist())
    outer = read_graph(source, "outer", y, 1)
    inner = read_graph(source, "inner", y if loop.fine else y + u, 1)
    successor = read_graph(source, "successor", 2 * y + u, None)
    frames = (Frame.decode(parts[which], y) for which in ("outer", "inner"))
    return LoopCase(loop, Guard(box, outer, inner, levels, successor), *frames)


def _replayed(subject: Subject, stored: bytes) -> Run:
    """Only the start and what was drawn are taken from the stored rows."""
    size, width = len(subject.initial), len(subject.columns)
    if len(stored) % (8 * width) != 8 * size:
        raise Rejected("a failing run is damaged")
    numbers = np.frombuffer(stored, "<f8")
    start = numbers[:size]
    drawn = numbers[:-size].reshape(-1, width)[:, -len(subject.step.drawn) :]
    for box, values in ((subject.initial, start), (subject.chosen, drawn)):
        lower, upper = box.inner()
        if not ((lower <= values) & (values <= upper)).all():
            raise Rejected("a failing run is outside the mission's ranges")
    if (run := replay(subject, start, drawn)) is None:
        raise Rejected("a failing run does not fail")
    return run
