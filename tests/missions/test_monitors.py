"""Users' own classifiers: their tables, their examples, their regions and their sweep."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from onnx import TensorProto, helper

from safehold_offline.check.claims.claim import check_claim
from safehold_offline.check.claims.monitors import claims, own_region_parts
from safehold_offline.jobs import Deadline
from safehold_offline.model.builder import Builder
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.verdict import Proved, Rejected, Unknown
from safehold_offline.networks.onnx_runtime import open_session
from safehold_offline.read.mission import read_mission_files
from safehold_offline.read.sources import Source
from safehold_offline.wheel.examples import examples_by_class, require_order
from safehold_offline.wheel.monitors import find_own_region
from safehold_runtime.bundle import decode_plan
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Op
from safehold_runtime.signals import Ranges
from support.command import assert_bad_input, in_process
from support.monitors import FEATURES, MISSION, SEVEN_LINES, WEAR, train, variant
from support.networks import model, node


def read(build):
    files = read_mission_files(Source.at(build.mission))
    pairs = zip(files.mission.classifiers, files.monitors, strict=True)
    examples = [examples_by_class(*pair) for pair in pairs]
    require_order(files.mission.classifiers[0], files.monitors[0], examples[0])
    return files.mission, examples


def test_each_class_has_a_region_that_holds_its_examples(watching_build):
    found = json.loads((watching_build.folder / "certify.json").read_text())["claims"]
    own = [one for one in found if one["name"].startswith(("region:bearing", "region:heat"))]
    assert [(one["verdict"], one["marabou"]) for one in own] == [("proved", "Marabou agrees")] * 5
    bearing, _ = read(watching_build)[1]
    plan = decode_plan((watching_build.out / "payload.bin").read_bytes())
    for region, examples in zip(plan.classifiers[0].regions, bearing, strict=True):
        assert sum(map(region.holds, examples)) >= 0.9 * len(examples)
    assert in_process("check", watching_build.out, "--trust", watching_build.public_key).code == 0


def test_onnxruntime_gives_a_regions_class_right_up_to_its_edge(watching_build):
    plan, random = (
        decode_plan((watching_build.out / "payload.bin").read_bytes()),
        np.random.default_rng(0),
    )
    for one, by_class in zip(plan.classifiers, read(watching_build)[1], strict=True):
        session = open_session((watching_build.folder / f"{one.name}.onnx").read_bytes())
        for winner, (region, examples) in enumerate(zip(one.regions, by_class, strict=True)):
            inside = random.choice([x for x in examples if region.holds(x)], 60)
            outside = np.where(
                random.random(inside.shape) < 0.5, region.box.lower, region.box.upper
            )
            for _ in range(12):
                middle = (inside + outside) / 2
                held = np.array(list(map(region.holds, middle)))[:, None]
                inside, outside = np.where(held, middle, inside), np.where(held, outside, middle)
            assert set(session.run(["label"], {"X": inside})[0]) == {winner}


def test_the_checker_rejects_a_region_that_was_widened_or_given_to_another_class(watching_build):
    mission, (_, heat) = read(watching_build)
    steady, rising = list(claims(mission))[-2:]
    region, proof = find_own_region(mission.classifiers[1].network, 0, heat[0], Deadline()).proof

    def checked(claim, region):
        parts = own_region_parts(region) | {"proof": encode_proof(proof)}
        return check_claim(claim, mission, parts).result

    builder = Builder(4)
    anywhere = builder.finish(
        builder.dense(builder.input, np.zeros((region.graph.outputs, 4)), exact=False)
    )
    wider = Ranges(region.box.lower - 20, region.box.upper + 20)
    assert isinstance(checked(steady, region), Proved)
    assert isinstance(checked(rising, region), Rejected)
    assert isinstance(checked(steady, replace(region, graph=anywhere)), Rejected)
    assert isinstance(checked(steady, replace(region, graph=anywhere, box=wider)), Rejected)


def test_a_region_leaves_out_another_class_that_lies_among_the_examples():
    builder = Builder(2)
    distance = builder.dense(
        builder.apply(Op.ABS, builder.input, exact=False), np.ones((1, 2)), exact=False
    )
    network = builder.finish(builder.join([distance, builder.constant(0.5, exact=False)]))
    angles = np.linspace(0, 2 * np.pi, 80)
    ring = np.column_stack((np.cos(angles), np.sin(angles))).astype(np.float32)
    region, _ = find_own_region(network, 0, ring, Deadline.after(60)).proof
    assert any(map(region.holds, ring)) and not region.holds(np.zeros(2, np.float32))
    none = find_own_region(network, 1, ring, Deadline.after(60))
    assert isinstance(none, Unknown) and "0 of its 80 examples" in none.reason


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("'jumps'", "'jump'", r"(?s)features: 'jump' is not known.*jumps"),
        ("'jumps', ", "", "gives 7 inputs, but bearing.onnx has 8"),
        (", 'viscous']", "]", "lists 2, but bearing.onnx gives 3 scores"),
        (
            "'dry', 'viscous']",
            "'viscous', 'dry']",
            "as if its order were 'healthy', 'dry', 'viscous'",
        ),
        ("'viscous']", "'dry']", "has a class twice"),
        ('model = "model"', "", "a wheel that has a model"),
        ("window = 4\n", "", "window: this is missing"),
        ("period_s = 5", "period_s = 2.5", "whole periods"),
        ('channels = ["temperature"]\nmodes', "modes", "'temperature' is not known"),
        ('["temperature"]\nmodes', '["temperature", "volts"]\nmodes', "'volts' is not read"),
        ("monitor.heat", "monitor.x", "a wheel's name too"),
        ('"model"\n', '"model"\nreading = "torque"\n', "inertia_kg_m2: this is missing"),
        ('"model"\n', '"model"\nreading = "current"\n', "torque_constant_mNm_A: this is missing"),
        ("period_s = 1\n", "period_s = 0.3\n", "a sample every 1 s"),
        (MISSION, SEVEN_LINES.replace('model = "model"', ""), "nothing to control or to monitor"),
    ],
)
def test_a_mistake_in_the_mission_is_named(watching_build, tmp_path, old, new, message):
    assert old in MISSION
    with pytest.raises(InputError, match=message):
        read(variant(watching_build, tmp_path, MISSION.replace(old, new)))


def test_a_file_that_decides_otherwise_is_refused(watching_build, tmp_path):
    build = variant(watching_build, tmp_path, MISSION.replace("heat.onnx", "other.onnx"))
    table = pl.read_csv(build.folder / "heat.csv")
    names = np.array(["steady", "rising"])[table["label"]]
    train(tmp_path / "other.onnx", table.drop("label").to_numpy(), names, (4,))
    with pytest.raises(InputError, match=r"(?s)another order.*'rising', 'steady'"):
        read(build)
    steps = [node("MatMul", "x w", "z"), node("Sigmoid", "z"), node("Less", "limit y", "alarm")]
    tuned = model(steps, (1, 4), {"w": np.ones((4, 1)), "limit": 0.99})
    tuned.graph.output.append(helper.make_tensor_value_info("alarm", TensorProto.BOOL, None))
    (tmp_path / "other.onnx").write_bytes(tuned.SerializeToString())
    with pytest.raises(InputError, match="'alarm' need not be the class with the top score"):
        read(build)


def test_a_window_is_read_as_pandas_and_numpy_save_it(watching_build, tmp_path):
    build = variant(watching_build, tmp_path, MISSION.replace("heat.csv", "saved.csv"))
    rows = pl.read_csv(build.folder / "heat.csv").to_numpy()
    np.savetxt(tmp_path / "saved.csv", rows, delimiter=",", header="0,1,2,3,label", comments="")
    for ours, theirs in zip(read(build)[1][1], read(watching_build)[1][1], strict=True):
        assert np.array_equal(ours, theirs)


def test_examples_read_alike_however_they_are_saved(watching_build, tmp_path):
    build = variant(watching_build, tmp_path, MISSION.replace("bearing.csv", "saved.csv"))
    table = pl.read_csv(watching_build.folder / "bearing.csv").select(*FEATURES[::-1], "class")
    table = table.with_columns(pl.col("class").str.to_uppercase()).rename(str.upper)
    text = "Bench run 4\n\n" + table.write_csv(separator=";", decimal_comma=True)
    (tmp_path / "saved.csv").write_text(text, encoding="utf-16")
    for ours, theirs in zip(read(build)[1][0], read(watching_build)[1][0], strict=True):
        assert np.array_equal(ours, theirs)
    (tmp_path / "saved.csv").write_text(text.replace("DRY\n", "DRI\n", 1))
    with pytest.raises(InputError, match=r"(?s)line \d+.*'DRI' is not a class"):
        read(build)


@pytest.mark.parametrize("monitor", ["bearing", "heat"])
def test_the_sweep_of_a_classifier(watching_build, tmp_path, monitor):
    build, labels = variant(watching_build, tmp_path / "m", MISSION), tmp_path / "labels.csv"
    if monitor == "bearing":
        rows = [f"m/series/{x}_000{n}.csv,{name}" for x, name in WEAR.items() for n in (1, 2)]
        labels.write_text("\n".join(["file,label", *rows]))
    else:
        shutil.copy(build.folder / "heat.csv", labels)
    options = "--out", tmp_path / "out", "--strengths", 2, "--fresh", 2, "--jobs", 1, "--json"
    chosen = "--perturbation", "scaling", "--perturbation", "missing"
    command = "robustness", build.mission, labels, *options, *chosen, "--monitor"
    assert_bad_input(in_process(*command, "beering"), "has no monitor", "bearing")
    said = in_process(*command, monitor).json
    assert said["verdict"] == "passed" and said["correct"] > 0.8 * said["windows"]
    assert all(one["verdict"] == "proved" and one["coverage"] > 0.9 for one in said["regions"])
    rates = [one for one in said["rates"] if one["class"] == "all"]
    assert rates[0]["rate"] == 1
    assert ("missing" in {one["perturbation"] for one in rates}) == (monitor == "bearing")
    with (tmp_path / "out/counterexamples.csv").open() as file:
        assert len(list(csv.DictReader(file))) == sum(one["refuted"] for one in rates)
