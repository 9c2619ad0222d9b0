"""The most stack that the Cortex-M4 firmware can use, from its machine code."""

import re
import subprocess
from graphlib import TopologicalSorter

from safehold_sim.boards.cortex.debugger import symbols

# All that is called through a pointer.
PORT_FUNCTIONS = {"send", "now_ns", "feed_watchdog", "erase", "write"}
PORT_FUNCTIONS |= {"erase_flash", "write_flash", "draw"}
EXCEPTION_FRAME_BYTES = 108  # with the float registers, and padding


def _pushed_bytes(registers):
    first, _, last = registers.strip().partition("-")
    count = int(last[1:]) - int(first[1:]) + 1 if last else 1
    return count * (8 if first.startswith("d") else 4)


def _frame_bytes(code):
    assert not re.search(r"\tsub\S*\tsp, (sp, )?[a-z]\w+$", code, re.M), "a frame of no fixed size"
    pushes = re.findall(r"\t(?:v?push\S*\t|stmdb\tsp!, )\{(.*)\}", code)
    drops = re.findall(r"(?:\tsub\S*\tsp, (?:sp, )?#|\[sp, #-(?=\d+\]!))(\d+)", code)
    return sum(_pushed_bytes(r) for one in pushes for r in one.split(",")) + sum(map(int, drops))


def stack_bound(firmware):
    """Raises `graphlib.CycleError` if any function is recursive."""
    command = ["arm-none-eabi-objdump", "-d", "--no-show-raw-insn", firmware]
    listing = subprocess.check_output(command, text=True)
    parts = re.split(r"^0*(\w+) <(.+)>:$", listing, flags=re.M)[1:]
    # By address, since static functions may share a name.
    names, codes = dict(zip(parts[::3], parts[1::3], strict=True)), parts[2::3]
    port = {address for address, name in names.items() if name in PORT_FUNCTIONS}
    frames, calls = {}, {}
    for address, code in zip(names, codes, strict=True):
        frames[address] = _frame_bytes(code)
        calls[address] = set(re.findall(r"\tbl\t(\w+) <[^+>]+>$", code, re.M))
        calls[address] |= set(re.findall(r"\tb\S*\t(\w+) <[^+>]+>$", code, re.M)) - {address}
        if re.search(r"\t(blx|bx)\S*\t(?!lr)", code):
            calls[address] |= port
    depth = {}
    for address in TopologicalSorter(calls).static_order():
        depth[address] = frames[address] + max(map(depth.get, calls[address]), default=0)
    return max(depth.values()) + EXCEPTION_FRAME_BYTES


def stack_used(board):
    """Since the last reset, going by the pattern that startup.c fills it with."""
    start, end = (symbols(board.firmware)[f"stack_{name}"] for name in ("start", "end"))
    with board.debugger.halted() as probe:
        return len(probe.read(start, end - start).lstrip(b"\xa5"))
