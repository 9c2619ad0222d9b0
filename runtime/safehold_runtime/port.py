"""A serial port, reduced to what the link needs."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import serial

from safehold_runtime.errors import InputError

DEFAULT_BAUD = 115_200
DEFAULT_PATIENCE_S = 10.0  # of the ground, with a board that is silent
DEFAULT_WATCHDOG_S = 10.0  # of a board, with a request that takes long
READ_WAIT_S = 0.05
_WRITE_WAIT_S = 2.0


class Port(Protocol):
    """Both methods raise OSError if the other end is gone."""

    def read(self) -> bytes:
        """What has arrived, after waiting at most about `READ_WAIT_S` for anything."""

    def write(self, data: bytes) -> None: ...


class _SerialPort:
    def __init__(self, device: serial.Serial) -> None:
        self._device = device

    def read(self) -> bytes:
        return self._device.read(1) + self._device.read(self._device.in_waiting)

    def write(self, data: bytes) -> None:
        self._device.write(data)


@contextmanager
def open_port(name: str, baud: int = DEFAULT_BAUD) -> Iterator[Port]:
    """A device or a pyserial URL, for this process alone."""
    try:
        device = serial.serial_for_url(
            name, baud, timeout=READ_WAIT_S, write_timeout=_WRITE_WAIT_S, exclusive=True
        )
    except (OSError, ValueError) as error:
        raise _unusable(name, error) from error
    with device:
        yield _SerialPort(device)


def _unusable(name: str, error: OSError | ValueError) -> InputError:
    code = error.errno if isinstance(error, OSError) else None
    if code in (errno.EAGAIN, errno.EBUSY):
        return InputError(name, "is busy", "Close the program that has this port open.")
    if code == errno.EACCES:
        remedy = "Ask for access to it; on Linux, that is usually the group 'dialout'."
        return InputError(name, "may not be opened by this user", remedy)
    return InputError(
        name,
        f"cannot be opened as a serial port ({os.strerror(code) if code else error})",
        "Check the cable and the name; `python -m serial.tools.list_ports` lists the ports.",
    )
