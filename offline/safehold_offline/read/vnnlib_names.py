"""What a VNN-LIB file declares: names for the elements of a network's inputs and outputs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from safehold_offline.model.property import Declared

Shape = tuple[int, ...]
_WHOLE = r"(?:0|[1-9][0-9]{0,8})"
_NUMBERED = re.compile(rf"([XY])((?:_{_WHOLE})+)")
_INDEXED = re.compile(rf"([A-Za-z]\w*)?(?:\[((?:{_WHOLE},)*{_WHOLE})?\])?")
_OTHER = "Check that the property is for this network."


class NamingError(Exception):
    """With a problem and a remedy."""


@dataclass(frozen=True)
class _Tensor:
    name: str  # in the ONNX file
    shape: Shape
    first: int  # its first variable


class Names:
    """Variables are numbered with the inputs first. `inputs` and `outputs` are by ONNX name.

    `floats` has every output of the file, whether or not it is one of `outputs`.
    """

    def __init__(
        self,
        inputs: Mapping[str, Shape],
        outputs: Mapping[str, Shape],
        floats: Mapping[str, bool] | None = None,
    ) -> None:
        self._floats = {
            "input": dict.fromkeys(inputs, True),
            "output": floats or dict.fromkeys(outputs, True),
        }
        self._bound: dict[str, tuple[str, str]] = {}  # by VNN-LIB 2: a side, and a name in the file
        self._sides: dict[str, list[_Tensor]] = {"input": [], "output": []}
        first = 0
        for side, shapes in zip(self._sides.values(), (inputs, outputs), strict=True):
            for name, shape in shapes.items():
                side.append(_Tensor(name, shape, first))
                first += math.prod(shape)
        self.inputs = sum(map(math.prod, inputs.values()))
        self.numbered: dict[str, int] = {}  # by VNN-LIB 1
        self.tensors: dict[str, Declared] = {}  # by VNN-LIB 2

    def declare(self, word: str, kind: str) -> None:
        """X_5 counts through all inputs. X_0_5 indexes the only one, with or without its batch."""
        match = _NUMBERED.fullmatch(word.upper())
        if not match or kind.upper() != "REAL":
            remedy = "Write (declare-const X_0 Real) for an input, or Y_0 for an output."
            raise NamingError("this declares no real input or output", remedy)
        side, index = {"X": "input", "Y": "output"}[match[1]], _numbers(match[2][1:], "_")
        tensors = self._sides[side]
        count = sum(math.prod(one.shape) for one in tensors)
        if len(index) == 1 and index[0] >= count:
            problem = f"the network has no {side} {match[0]}: its last is {match[1]}_{count - 1}"
            raise NamingError(problem, _OTHER)
        shape = (count,) if len(index) == 1 else tensors[0].shape
        shape = shape[1:] if len(shape) == len(index) + 1 and shape[0] == 1 else shape
        if len(index) > 1 and (tensors[1:] or not _within(index, shape)):
            shapes = ", ".join(str(list(one.shape)) for one in tensors)
            problem = f"{match[0]} is no index into one tensor, as the {side}s have shapes {shapes}"
            raise NamingError(problem, f"Count through them all, as {match[1]}_0 and so on.")
        self.numbered[match[0]] = tensors[0].first + int(np.ravel_multi_index(index, shape))

    def declare_tensors(self, side: str, declarations: Sequence[Sequence[str]]) -> None:
        """Each has a name, a type, a shape, and perhaps its name in the ONNX file."""
        known, floats = {one.name: one for one in self._sides[side]}, self._floats[side]
        wanted = [_declared(words) for words in declarations]
        in_order = list(floats if len(wanted) == len(floats) else known)
        if len(wanted) != len(in_order) and not all(name for _, name in wanted):
            problem = f"this declares {len(wanted)} {side}s, and the network has {len(floats)}"
            raise NamingError(problem, f"Declare each, or add its name: {list(floats)}.")
        for number, (one, given) in enumerate(wanted):
            name, kind = given or in_order[number], one.kind.lower()
            if name not in floats:
                raise NamingError(f"the network has no {side} {name!r}", f"It has {list(floats)}.")
            if one.name in self._bound or (side, name) in self._bound.values():
                twice = one.name if one.name in self._bound else repr(name)
                raise NamingError(f"{twice} is declared twice", "Give each its own name.")
            if kind != "real" and floats[name] != ("float" in kind):
                problem = f"{one.name} is {one.kind} here, and {name!r} in the network is not"
                raise NamingError(problem, f"Declare each {side}, or add its name: {list(floats)}.")
            self._bound[one.name] = side, name
            if (tensor := known.get(name)) is None:
                continue
            if [n for n in one.shape if n != 1] != [n for n in tensor.shape if n != 1]:
                problem = (
                    f"{one.name} is {list(one.shape)} here, and {list(tensor.shape)} in the network"
                )
                raise NamingError(problem, _OTHER)
            self.tensors[one.name] = Declared(one.name, one.kind, one.shape, tensor.first)

    def variable(self, word: str) -> int | None:
        match = _INDEXED.fullmatch(word)
        if match and match[1] in self._bound.keys() - self.tensors.keys():
            remedy = f"Give --output {self._bound[match[1]][1]}, and assert of that one alone."
            raise NamingError(f"{match[1]} is not among the outputs that are read", remedy)
        if not (match and (tensor := self.tensors.get(match[1]))):
            return self.numbered.get(word.upper())
        index = _numbers(match[2], ",") or (0,) * len(tensor.shape) * (set(tensor.shape) == {1})
        if index == (0,) and not tensor.shape:
            return tensor.first
        if not _within(index, tensor.shape):
            raise NamingError(
                f"{word[:40]} is outside the shape {list(tensor.shape)}", "Count from 0."
            )
        return tensor.first + int(np.ravel_multi_index(index, tensor.shape) if index else 0)

    def of_input(self, variable: int) -> str:
        for one in self.tensors.values():
            if 0 <= variable - one.first < math.prod(one.shape):
                index = np.unravel_index(variable - one.first, one.shape)
                return f"{one.name}[{','.join(map(str, index))}]"
        return next((x for x, n in self.numbered.items() if n == variable), f"X_{variable}")


def _declared(words: Sequence[str]) -> tuple[Declared, str]:
    name, kind_and_shape, stored = (*words, "", "", "")[:3]
    match = _INDEXED.fullmatch(kind_and_shape)
    if not (match and match[1] and "[" in match[0] and re.fullmatch(r"[A-Za-z]\w*", name)):
        raise NamingError("this declares no tensor", "Write (declare-input X float32 [1, 4]).")
    return Declared(name, match[1], _numbers(match[2], ","), 0), stored.strip('"')


def _numbers(text: str | None, between: str) -> Shape:
    return tuple(map(int, text.split(between))) if text else ()


def _within(index: Shape, shape: Shape) -> bool:
    return len(index) == len(shape) and all(n < size for n, size in zip(index, shape, strict=True))
