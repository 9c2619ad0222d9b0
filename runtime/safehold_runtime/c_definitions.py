"""Writes `c/definitions.h`: the numbers and messages that the C core shares with this package.

Run `python -m safehold_runtime.c_definitions` after changing any of them.
"""

import re
from collections.abc import Iterator
from enum import IntEnum, IntFlag
from importlib import import_module
from pathlib import Path

from safehold_runtime import (
    events,
    friction,
    graph,
    link,
    plan,
    refusal,
    sections,
    signals,
    sparse,
    wheel,
)

CORE = Path(__file__).with_name("c")
HEADER = CORE / "definitions.h"
# What the core needs of any compiler. Without the first, no known answer comes out right.
CORE_FLAGS = ("-ffp-contract=off", "-std=c11", "-fno-math-errno", "-fno-strict-aliasing")

_NUMBERS = {  # by module
    "link": "PROTOCOL SEQUENCES NO_SEQUENCE CHUNK_ALIGNMENT MAX_FRAME_BYTES",
    "counts": "FIRST_COUNTS OVERTAKEN",
    "authentication": "LINK_KEY_BYTES TAG_BYTES",
    "image": "MAX_BUNDLE_BYTES ENVELOPE_BYTES",
    "sections": "FORMAT MAX_TEXT_BYTES",
    "bundle": "MAX_LOOPS MAX_WHEELS MAX_MODE_BITS MAX_MODES FLAG_FINE"
    " FLAG_DELAYED FLAG_TESTS_COMMAND SETPOINT_SHIFT ACTION_SHIFT KNOWN_FLAGS FLAG_BARS LIFT_WORDS"
    " FLAG_SHIELD FLAG_WATCH FLAG_SENSING FLAG_CLASSIFIERS FLAG_CHANNELS FLAG_MEMORY MAX_MEMORY",
    "plan": "MAX_BARS MAX_EVERY",
    "classifier": "MAX_INPUTS FEATURE_COUNT",
    "packed_classifiers": "NO_WHEEL",
    "signals": "MAX_SIGNALS MAX_CLASSES",
    "packed_wheels": "NO_MODEL",
    "sparse": "MAX_SPARSE_VALUES MAX_SPARSE_WORDS MAX_TERMS SPARSE_PROBES",
    "shield": "MAX_CARRIED MAX_GAUGES ALARM_FINDINGS OUTCOMES",
    "kept": "KEPT_BARS BAR_NAMES KEPT_LATCHES KEPT_VERDICTS KEPT_BYTES",
    "board": "RETRY_PERIODS",
    "placement": "MAX_SPANS",
    "packed": "MAX_NODES MAX_VALUES MAX_OPERAND_VALUES MAX_VARIABLES DENSE_AGAIN",
    "events": "ALARMS UNUSABLE BREACH LEVEL_TEST_FAILED TRIP DISARMING OWN_CLASS CLASS_BITS",
    "friction": "BINS MAX_SPAN OPEN_RISES",
    "wheel": "CLASSES SETTING_COUNT MAX_WINDOW_SAMPLES",
    "flash": "SECTOR_BYTES",
    "store": "STORE_MAGIC STORE_FORMAT",
    "needs": "LOOP_BYTES WHEEL_BYTES CLASSIFIER_BYTES CORTEX_SLOT_BYTES CORTEX_STATE_BYTES"
    " CORTEX_SCRATCH_BYTES",
}
_ENUMS: tuple[type[IntEnum | IntFlag], ...] = (
    refusal.Refusal,
    events.Restart,
    events.Driver,
    events.Finding,
    events.EventKind,
    graph.Op,
    sparse.SparseOp,
    sections.Kind,
    wheel.Reason,
    plan.Reading,
)
# By `struct` code: the C declaration, and the codec's name for it.
_TYPES = {
    "B": ("uint8_t {}", "U8"),
    "H": ("uint16_t {}", "U16"),
    "I": ("uint32_t {}", "U32"),
    "Q": ("uint64_t {}", "U64"),
    "32s": ("uint8_t {}[32]", "SHA256"),
    "*B": ("sh_octets {}", "OCTETS"),
    "*I": ("sh_words {}", "WORDS"),
    "*f": ("sh_reals {}", "REALS"),
}


def header_text() -> str:
    parts = (*_numbers(), *map(_enum, _ENUMS), _settings(), *_messages(), _layouts())
    return "\n\n".join(
        (
            "/* Written by `python -m safehold_runtime.c_definitions`. Do not edit. */\n"
            "#ifndef SH_DEFINITIONS_H\n#define SH_DEFINITIONS_H",
            '#include "lists.h"',
            *parts,
            "#endif\n",
        )
    )


def _snake(kind: type) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", kind.__name__).lower()


def _numbers() -> Iterator[str]:
    for name, names in _NUMBERS.items():
        module = import_module(f"{__package__}.{name}")
        yield "\n".join(f"#define SH_{n} {int(getattr(module, n))}u" for n in names.split())
    yield (
        f"#define SH_BOARD_INPUTS {sum(signals.BOARD_SIGNALS.values())}u\n"
        f"#define SH_WHEEL_INPUTS {sum(signals.WHEEL_SIGNALS.values())}u"
    )


def _enum(kind: type[IntEnum | IntFlag]) -> str:
    name = _snake(kind)
    rows = [f"SH_{name.upper()}_{key} = {int(value)}," for key, value in kind.__members__.items()]
    return _block("enum", ["SH_ACCEPTED = 0,"] * (kind is refusal.Refusal) + rows, name)


def _settings() -> str:
    return _block("struct", [f"float {name};" for name in friction.Settings._fields], "settings")


def _messages() -> Iterator[str]:
    apids = [f"SH_APID_{_snake(kind).upper()} = {apid:#x}," for apid, kind in link.MESSAGES.items()]
    yield _block("enum", apids, "apid")
    filled = {_snake(kind): fields for kind, fields in link.FIELDS.items() if fields}
    for name, fields in filled.items():
        rows = [_TYPES[code][0].format(field) + ";" for field, code in fields.items()]
        yield _block("struct", rows, name)
    yield _block("union", [f"sh_{name} {name};" for name in filled], "message")


def _layouts() -> str:
    """Two lists for the codec to expand: the requests, and every field in its order."""
    requests = [
        f"X(SH_APID_{_snake(kind).upper()})"
        for kind in link.FIELDS
        if issubclass(kind, link.Request)
    ]
    fields = [
        f"X(SH_APID_{_snake(kind).upper()}, {_TYPES[code][1]}, {_snake(kind)}.{field})"
        for kind, codes in link.FIELDS.items()
        for field, code in codes.items()
    ]
    return "\n\n".join(
        " \\\n    ".join((f"#define SH_EACH_{name}(X)", *rows))
        for name, rows in (("REQUEST", requests), ("FIELD", fields))
    )


def _block(keyword: str, rows: list[str], name: str) -> str:
    return "\n    ".join((f"typedef {keyword} {{", *rows)) + f"\n}} sh_{name};"


if __name__ == "__main__":
    HEADER.write_text(header_text(), encoding="utf-8")
