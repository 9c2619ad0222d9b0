import io
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from vcd.reader import TokenKind, tokenize

from safehold_offline.check.circuit.invariant import check_invariant
from safehold_offline.dar.engine.decide import Strategy, decide
from safehold_offline.dar.explain.diagram import diagram
from safehold_offline.dar.explain.export import certificate, design_as_aiger, witness
from safehold_offline.dar.explain.probes import find_notices
from safehold_offline.dar.explain.trace import explain, named_steps
from safehold_offline.dar.explain.waveform import waveform
from safehold_offline.jobs import Deadline
from safehold_offline.model.circuits import Design, Legend, Property
from safehold_offline.model.verdict import Proved, Refuted
from safehold_offline.read.aiger import parse_aiger, read_aiger
from safehold_offline.read.sources import Source
from safehold_runtime.circuit import TRUE, Circuit
from support.circuits import allowed_steps, random_property, reset_states, vectors
from support.mode_files import compiled, persistence
from support.mode_interpreter import random_mode_file


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@needs("berkeley-abc")
def test_abc_agrees_on_exported_mode_files(tmp_path):
    ours, script = [], []
    for seed in range(60):
        design = compiled(random_mode_file(seed))
        for index, claim in enumerate(design.properties):
            name = f"{seed}-{index}.aig"
            exported = design_as_aiger(replace(design, properties=(claim,)), binary=True)
            (tmp_path / name).write_bytes(exported)
            script.append(f"read {name}; fold; pdr -q")
            verdict = decide(claim, Deadline()).verdict
            ours.append(verdict.counterexample.depth if isinstance(verdict, Refuted) else None)
    (tmp_path / "script").write_text("\n".join(script) + "\n")
    command = ["berkeley-abc", "-f", "script"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    frames = re.findall(r"Property proved|asserted in frame (\d+)", said)
    assert [int(frame) if frame else None for frame in frames] == ours
    assert 20 < ours.count(None) < 100


def is_inductive(circuit):
    """Certifaiger's base and step conditions, by enumeration."""

    def good(state):
        return not any(values[circuit.bad[0]] for values, _ in allowed_steps(circuit, state))

    return all(map(good, reset_states(circuit))) and all(
        good(after)
        for state in vectors(len(circuit.latches))
        for values, after in allowed_steps(circuit, state)
        if not values[circuit.bad[0]]
    )


def test_certificates_and_witnesses_meet_the_competitions_conditions():
    seen = Counter()
    for seed in range(200):
        claim = random_property(seed)
        model, verdict = claim.circuit, decide(claim, Deadline()).verdict
        if isinstance(verdict, Proved):
            design = Design(model, Legend((), ()), (claim,))
            data = certificate(design, [verdict.proof], binary=bool(seed & 2))
            shown = parse_aiger(data, Path("certificate"))
            assert reset_states(shown) == reset_states(model) and is_inductive(shown), seed
            for state in vectors(len(model.latches)):
                steps = zip(allowed_steps(model, state), allowed_steps(shown, state), strict=True)
                for (values, after), (shown_values, shown_after) in steps:
                    assert after == shown_after
                    assert values[claim.bad] <= shown_values[shown.bad[0]]
            seen["strengthened"] += not is_inductive(model)
        else:
            status, name, *lines, end, _ = witness(0, verdict.counterexample).decode().split("\n")
            state, *steps = (tuple(digit == "1" for digit in line) for line in lines)
            assert (status, name, end) == ("1", "b0", ".") and state in reset_states(model)
            for inputs in steps:
                values, state = model.settle(state, inputs), model.step(state, inputs)
                assert all(values[literal] for literal in model.constraints)
            assert values[claim.bad], seed
            seen["witness"] += 1
    assert seen["strengthened"] > 10 and seen["witness"] > 10


def test_certificates_of_induction_are_inductive_themselves():
    depths = Counter()
    for seed in range(600):
        claim = random_property(seed)
        verdict = decide(claim, Deadline(), Strategy(engines=["induction"]), most_work=2e4).verdict
        if isinstance(verdict, Proved) and verdict.proof.depth:
            model, depth = claim.circuit, verdict.proof.depth
            design = Design(model, Legend((), ()), (claim,))
            shown = parse_aiger(certificate(design, [verdict.proof], binary=True), Path("shown"))
            anything = Circuit(len(shown.latches), outputs=(TRUE,))
            check_invariant(Property("shown", shown, shown.bad[0]), anything, 1)
            assert len(shown.latches) > 8 or is_inductive(shown), seed
            spare = (False,) * (len(shown.latches) - len(model.latches))
            for state in vectors(len(model.latches)):
                steps = allowed_steps(model, state), allowed_steps(shown, state + spare)
                for (values, after), (shown_values, shown_after) in zip(*steps, strict=True):
                    assert after == shown_after[: len(state)]
                    assert values[claim.bad] <= shown_values[shown.bad[0]]
            depths[min(depth, 3)] += 1
    assert len(depths) == 3


def failing_run(design):
    claim = design.properties[0]
    return claim, decide(claim, Deadline()).verdict.counterexample, design.legend


def read_waveform(data):
    """The value of each signal at each time."""
    names, moments = {}, []
    for token in tokenize(io.BytesIO(data)):
        if token.kind is TokenKind.VAR:
            names[token.data.id_code] = token.data.reference
        elif token.kind is TokenKind.CHANGE_TIME:
            last = moments[-1] if moments else {}
            moments += [dict(last) for _ in range(len(moments), token.data + 1)]
        elif token.kind.name.startswith("CHANGE_"):
            moments[-1][names[token.data.id_code]] = token.data.value
    return moments


def test_the_waveform_shows_the_run():
    run = failing_run(compiled(persistence(3, within=3)))
    moments = read_waveform(waveform(*run))
    for step, moment in zip(named_steps(*run), moments, strict=False):
        assert (moment["mode"], moment["heat"]) == (step["state"]["mode"], step["state"]["heat"])
        assert moment["hot"] == str(int(step["inputs"]["hot"]))
        assert moment["level"] == step["inputs"]["level"] % 2**32
    assert [moment["answered_broken"] for moment in moments[:4]] == ["0", "0", "0", "1"]
    assert moments[4]["mode"] == "safe"


def test_any_symbols_make_a_readable_waveform():
    data = b"aag 3 3 0 1 0\n2\n4\n6\n2\ni0 a $end b\ni1 a $end b\ni2 [7]\n"
    run = failing_run(read_aiger(Source("file", None, {"file": data})))
    assert len(read_waveform(waveform(*run))[0]) == 4


def test_the_bits_of_a_bus_are_shown_as_one_number():
    data = b"aag 7 4 0 1 3\n2\n4\n6\n8\n14\n10 3 4\n12 10 6\n14 12 8\n"
    data += b"i0 n[0]\ni1 n[1]\ni2 n[2]\ni3 n[4]\n"
    run = failing_run(read_aiger(Source("file", None, {"file": data})))
    rows = [row.split() for row in explain(*run).splitlines()]
    assert rows[-2:] == [["n[2:0]", "6"], ["n[4]", "1"]]
    assert read_waveform(waveform(*run))[0]["n_2_0"] == 6


def test_a_long_wait_is_abridged_in_the_table():
    rows = explain(*failing_run(compiled(persistence(40, within=40)))).splitlines()
    assert ["heat", "0", "1", "...", "40", "40"] in [row.split() for row in rows]


@needs("dot")
def test_the_diagram_has_every_arrow_and_dashes_what_never_happens():
    text = """
    format = 1
    modes = ["node", "edge", "lost"]
    inputs.level = [0, 3]
    transitions = [
        { to = "edge", when = 'level < 2 and mode != "edge"' },
        { from = ["edge", "lost"], to = "node" },
        { from = "edge", to = "lost" },
    ]
    """
    design = compiled(text)
    picture = diagram(design, find_notices(design, Deadline(), 0), Path("modes.svg"))
    parts = {
        group.find("{*}title").text: group
        for group in ElementTree.fromstring(picture).iterfind(".//{*}g/{*}g")
    }
    arrows = {"at reset->node", "any mode 1->edge", "edge->node", "lost->node", "edge->lost"}
    assert {name for name in parts if "->" in name} == arrows
    words = " ".join("".join(parts["any mode 1->edge"].itertext()).split())
    assert '1. level < 2 and mode != "edge"' in words
    dashed = {name for name, group in parts.items() if b"dash" in ElementTree.tostring(group)}
    assert dashed == {"lost", "edge->lost"}
