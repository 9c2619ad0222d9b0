"""Reads a mission's [monitor] tables: its user's own classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from safehold_offline.model.builder import Builder, Value
from safehold_offline.model.mission import Mission, qualified
from safehold_offline.read.expression import require_name
from safehold_offline.read.mission_file import MissionHead, MonitorTable
from safehold_offline.read.onnx import read_network
from safehold_offline.read.onnx_labels import class_names, other_decision
from safehold_offline.read.onnx_model import load_model, require_own_inputs
from safehold_offline.read.sources import Source
from safehold_offline.read.syntax import suggest
from safehold_runtime.bundle import MAX_WHEELS
from safehold_runtime.classifier import FEATURES, MAX_INPUTS, Classifier
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph, Op
from safehold_runtime.plan import MAX_EVERY
from safehold_runtime.signals import Signal


@dataclass(frozen=True)
class MonitorFiles:
    network: Source
    examples: Source
    names: tuple[str, ...]  # of its features or channels
    columns: tuple[str, ...]  # a name for each input of the file's network, in its order
    order: tuple[int, ...]  # for each of those, its place among the board's inputs


def with_monitors(
    mission: Mission, source: Source, file: MissionHead
) -> tuple[Mission, tuple[MonitorFiles, ...]]:
    path, wheels = source.path, [wheel.name for wheel in mission.wheels]
    if len(wheels) + len(file.monitor) > MAX_WHEELS:
        problem = f"there are more than {MAX_WHEELS} wheels and monitors"
        raise InputError(path, problem, "Split the mission.", "monitor")
    known = _sample_names(mission)
    for position, name in enumerate(file.channels):
        require_name(path, name, "channels")
        read_by = [one for one in file.monitor.values() if name in one.channels]
        if name in known or not (read_by or position in mission.senses):
            problem = f"{name!r} is {'in the sample already' if name in known else 'not read'}"
            raise InputError(path, problem, "Leave it out.", "channels")
        known.append(name)
    known += [f"{name}.{what}" for what in ("speed", "friction") for name in wheels]
    readers = (_Reader(source, name, table, mission) for name, table in file.monitor.items())
    read = [reader.read(known, file.period_s) for reader in readers]
    channels, classifiers = tuple(map(Signal, file.channels)), tuple(one for one, _ in read)
    return replace(mission, channels=channels, classifiers=classifiers), tuple(x for _, x in read)


def _sample_names(mission: Mission) -> list[str]:
    if mission.spacecraft:
        return [signal.name for signal in mission.spacecraft.states]
    states = qualified([(loop.name, x.name) for loop in mission.loops for x in loop.states])
    return states + [f"setpoint.{signal.name}" for signal in mission.setpoint]


def _logit(builder: Builder, output: int) -> int | None:
    """The node x, if the output is p = Sigmoid(x) alone, or (1 - p, p) as scikit-learn has it."""
    nodes, last = builder.nodes, builder.nodes[output]
    if last.op is Op.GATHER and last.width == 2 and all(nodes[x].width == 1 for x in last.operands):
        first, output = (last.operands[n] for n in last.data)
        if (rest := nodes[first]).op is not Op.SUB or rest.operands[1] != output:
            return None
        if (one := nodes[rest.operands[0]]).op is not Op.CONSTANT or one.data.tolist() != [1]:
            return None
    last = nodes[output]
    return last.operands[0] if last.op is Op.SIGMOID and last.width == 1 else None


class _Reader:
    def __init__(self, source: Source, name: str, table: MonitorTable, mission: Mission) -> None:
        self.source, self.name, self.table, self.mission = source, name, table, mission
        self.network = source.beside(table.network)

    def read(self, channels: Sequence[str], period_s: Fraction) -> tuple[Classifier, MonitorFiles]:
        table = self.table
        if bool(table.features) == bool(table.channels):
            remedy = "Name the wheel's features, or the channels of a window."
            raise self._error("", "needs exactly one of features and channels", remedy)
        wheel, every, known, names = None, 1, channels, table.channels
        if table.features:
            wheel, known = self._wheel(), FEATURES
            # `pulses` stands for all of that histogram's bins.
            groups = (
                [x for x in FEATURES if x.rpartition("_")[0] == name] for name in table.features
            )
            names = [
                one
                for name, group in zip(table.features, groups, strict=True)
                for one in (group if name in ("pulses", "steps") else [name])
            ]
        else:
            every = self._every(period_s)
        for name in names:
            if name not in known:
                more = "" if table.features else " Or add it to the mission's `channels`."
                key = "features" if table.features else "channels"
                raise self._error(key, f"{name!r} is not known", suggest(name, list(known)) + more)
        window = table.window or 1
        if window * len(names) > MAX_INPUTS:
            raise self._error("window", f"makes more than {MAX_INPUTS:,} inputs", "Shorten it.")
        order, sources = self._order(window, len(names)), tuple(map(known.index, names))
        columns = [f"{x}_{n}" if table.channels else x for n in range(window) for x in names]
        classes, regions = tuple(table.classes), (None,) * len(table.classes)
        classifier = Classifier(
            self.name, classes, wheel, sources, window, every, self._scores(order), regions
        )
        examples, listed = self.source.beside(table.examples), tuple(columns[n] for n in order)
        return classifier, MonitorFiles(self.network, examples, tuple(names), listed, order)

    def _wheel(self) -> int:
        for key in sorted(self.table.model_fields_set & {"window", "period_s", "layout"}):
            raise self._error(key, "features come with the wheel's own windows", "Leave it out.")
        wheels = self.mission.wheels
        modelled = [wheel.name for wheel in wheels if wheel.model]
        name = self.table.wheel or (modelled[0] if len(modelled) == 1 else None)
        if name not in modelled:
            remedy = f"Name one of: {', '.join(modelled)}." if modelled else "Give a wheel a model."
            raise self._error("wheel", "features come from a wheel that has a model", remedy)
        return [wheel.name for wheel in wheels].index(name)

    def _every(self, period_s: Fraction) -> int:
        if self.table.wheel:
            raise self._error("wheel", "is for features", "Name channels such as WHEEL.speed.")
        if self.table.window is None:
            raise self._error("window", "this is missing", "Give its number of samples.")
        every = (self.table.period_s or period_s) / period_s
        if every.denominator != 1 or every > MAX_EVERY:
            problem = f"must be 1 to {MAX_EVERY:,} whole periods of the mission"
            raise self._error("period_s", problem, "Change it, or leave it out.")
        return int(every)

    def _order(self, window: int, channels: int) -> tuple[int, ...]:
        places = np.arange(window * channels).reshape(window, channels)
        layouts = {"samples first": places, "channels first": places.T}
        shapes = [tuple(n for n in x if n > 1) for x in load_model(self.network).inputs.values()]
        fitting = [name for name, one in layouts.items() if [one.shape] == shapes]
        layout = self.table.layout or (fitting[0] if len(fitting) == 1 else None)
        if layout is None and min(places.shape) > 1:
            remedy = 'Write "samples first" for [window, channels], or "channels first".'
            raise self._error(
                "layout", "this is missing, and the network's shape does not tell", remedy
            )
        if fitting and layout not in fitting:
            raise self._error("layout", f"the network's input is {fitting[0]}", "Leave it out.")
        return tuple(layouts[layout or "samples first"].ravel().tolist())

    def _scores(self, order: tuple[int, ...]) -> Graph:
        """From before any Softmax or ArgMax, which keeps their order and could only make ties."""
        body, classes = read_network(self.network).body, len(self.table.classes)
        self._require_own_classes()
        if body.inputs != len(order):
            require_own_inputs(self.network, len(order))
            problem = f"gives {len(order)} inputs, but {self.table.network} has {body.inputs}"
            raise self._error("", problem, "List them in the network's order.")
        builder = Builder(body.inputs)
        scores = builder.embed(body, builder.input[list(order)])
        if classes == 2 and (logit := _logit(builder, scores.node)) is not None:
            scores = builder.join([builder.constant(0, exact=False), Value(builder, logit)])
        if len(scores) != classes:
            problem = f"lists {classes}, but {self.table.network} gives {len(scores)} scores"
            remedy = "Give a score for each class, or end a network for two in one Sigmoid."
            raise self._error("classes", problem, remedy)
        return builder.finish(scores)

    def _require_own_classes(self) -> None:
        model, listed = load_model(self.network), [name.casefold() for name in self.table.classes]
        names = class_names(model)
        if any(
            x.casefold() in listed and listed.index(x.casefold()) != n for n, x in enumerate(names)
        ):
            problem = f"{self.table.network} has its classes in another order"
            raise self._error(
                "classes", problem, f"List them as it does: {', '.join(map(repr, names))}."
            )
        if output := other_decision(model):
            problem = f"its output {output!r} need not be the class with the top score"
            raise self._error(
                "network", problem, "Put any threshold into the scores, and export those."
            )

    def _error(self, key: str, problem: str, remedy: str) -> InputError:
        return InputError(
            self.source.path, problem, remedy, f"monitor.{self.name}.{key}".rstrip(".")
        )
