"""Enough of GDB's remote protocol to give an emulated processor faults."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

_PATIENCE_S = 60.0


@cache
def symbols(firmware: Path) -> dict[str, int]:
    listing = subprocess.check_output(["arm-none-eabi-nm", firmware], text=True)
    rows = (line.split() for line in listing.splitlines())
    return {row[2]: int(row[0], 16) for row in rows if len(row) == 3}


class Debugger:
    """Its methods need the processor halted."""

    def __init__(self, line: socket.socket) -> None:
        line.settimeout(_PATIENCE_S)
        self._line = line
        self._unread = b""

    @contextmanager
    def halted(self) -> Iterator["Debugger"]:
        self._line.sendall(b"\x03")
        self.wait()
        yield self
        self.resume()

    def resume(self) -> None:
        self._send("c")
        while b"+" not in self._unread:  # until then, a new interruption would be lost
            self._receive()
        self._unread = self._unread.partition(b"+")[2]

    def read(self, address: int, size: int) -> bytes:
        pieces = (
            (at, min(1024, address + size - at)) for at in range(address, address + size, 1024)
        )
        return b"".join(bytes.fromhex(self.ask(f"m{at:x},{count:x}")) for at, count in pieces)

    def write(self, address: int, data: bytes) -> None:
        if self.ask(f"M{address:x},{len(data):x}:{data.hex()}") != "OK":
            raise ConnectionError(f"the emulator cannot write to {address:#x}")

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def flip(self, address: int, bit: int) -> None:
        self.write(address, bytes([self.read(address, 1)[0] ^ 1 << bit]))

    def ask(self, command: str) -> str:
        self._send(command)
        return self.wait()

    def wait(self) -> str:
        """The next packet, such as the one that says that the processor has stopped."""
        while (end := self._unread.find(b"#")) < 0 or len(self._unread) < end + 3:
            self._receive()
        packet, self._unread = self._unread[:end].partition(b"$")[2], self._unread[end + 3 :]
        self._line.sendall(b"+")
        return packet.decode()

    def _send(self, command: str) -> None:
        self._line.sendall(f"${command}#{sum(command.encode()) % 256:02x}".encode())

    def _receive(self) -> None:
        if not (data := self._line.recv(4096)):
            raise ConnectionError("the emulator is gone")
        self._unread += data
