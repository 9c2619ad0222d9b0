"""Named values, and those that the board tells the mode circuit each period."""

from collections.abc import Sequence
from dataclasses import dataclass

from safehold_runtime.functions import Floats

MAX_SIGNALS = 32  # a sample's or a loop's states, a loop's commands, or the actuators
MAX_CLASSES = 16  # of a user's classifier


@dataclass(frozen=True)
class Signal:
    name: str
    unit: str = ""


@dataclass(frozen=True, eq=False)
class Ranges:
    """One closed range for each element of a vector."""

    lower: Floats
    upper: Floats


# Names and widths in bits, in the order of the circuit's inputs, least significant bit first.
# Tests pass only if they pass in every loop.
BOARD_SIGNALS = {
    "usable": 1,  # the sample is fresh, finite and within the sensors' ranges
    "breach": 1,  # an assumption of the Hard guarantee is seen to be broken
    "arm_test": 1,  # y is in the box, and the outer barrier is at most the arm level
    "entry_test": 1,  # y is in the box, and the inner barrier is at most the entry level
    "level_test": 1,  # likewise for the quiet level, and the network's command is finite
    "successor_test": 1,  # y can follow the last y and command under nominal disturbances
    "command": 8,  # this period's ground command; 0 is none
}
# These follow for each wheel, named `<wheel>_<signal>`. They hold the latest verdict.
WHEEL_SIGNALS = {
    "verdict": 1,  # a window ended this period
    "anomaly": 3,  # 0 for none, then A to D
    "urgency": 2,
    "certified": 1,
}
# And then as many bits for each of the user's classifiers.
CLASSIFIER_SIGNALS = {"verdict": 1, "class": 5, "certified": 1}


def signal_widths(wheels: Sequence[str], classifiers: Sequence[str] = ()) -> dict[str, int]:
    owners = [(x, WHEEL_SIGNALS) for x in wheels] + [(x, CLASSIFIER_SIGNALS) for x in classifiers]
    return BOARD_SIGNALS | {f"{x}_{name}": bits for x, own in owners for name, bits in own.items()}
