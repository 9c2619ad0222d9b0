"""The cubesat example's bundle, with a hostile policy in place of its own."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from safehold_runtime.bundle import load_bundle
from support.builds import Build
from support.flights import sign_again

HOSTILE = ("random", "reversed", "saturated", "nan")


def spoil_policy(path, kind):
    model, random = onnx.load(path), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        values, is_last = numpy_helper.to_array(tensor), "action_net" in tensor.name
        if kind == "random" and "weight" in tensor.name:
            values = random.normal(0, 30, values.shape)  # so steep that the sensors' noise decides
        elif kind == "reversed" and is_last:
            values = -values
        elif kind == "saturated" and is_last and "bias" in tensor.name:
            values = np.array([100, -100, 100])
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))
    onnx.save(model, path)


def hostile_build(example, kind, folder):
    """No proof reads the policy, so the guard is kept and the bundle is only signed again."""
    shutil.copytree(example, folder, ignore=shutil.ignore_patterns("runs", "cache", "hostile"))
    mission = folder / "mission.toml"
    spoil_policy(folder / "policy.onnx", kind)
    if kind == "nan":
        # A bundle cannot hold a NaN. This makes one whenever the error is negative.
        text = mission.read_text().replace('ex = "x.angle"', 'ex = "x.angle + 0 * sqrt(x.angle)"')
        mission.write_text(text)
    build = Build(folder)
    plan = load_bundle((build.out / "bundle.bin").read_bytes(), None)
    policy = read_mission(Source.at(mission)).policy
    sign_again(build, replace(plan, policy=policy, counter=plan.counter + 1))
    return build
