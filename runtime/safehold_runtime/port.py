"""A serial port, reduced to what the link needs."""

import errno
import ipaddress
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol
from urllib.parse import urlsplit

import serial

from safehold_runtime.errors import InputError

DEFAULT_BAUD = 115_200
DEFAULT_PATIENCE_S = 10.0  # of the ground, with a board that is silent
DEFAULT_WATCHDOG_S = 10.0  # of a board, with a request that takes long
DEFAULT_LISTEN = "127.0.0.1:10025"  # of the bridge
READ_WAIT_S = 0.05
_LOCAL_SCHEMES = "loop", "spy", "alt", "hwgrep", "cp2110", "ftdi"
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
    # pyserial has no limit on writing for RFC 2217, whose socket has one of its own.
    limit = None if name.lower().startswith("rfc2217://") else _WRITE_WAIT_S
    try:
        device = serial.serial_for_url(
            name, baud, timeout=READ_WAIT_S, write_timeout=limit, exclusive=True
        )
    except (OSError, ValueError, TypeError, KeyError) as error:  # the last two, for a bad URL
        raise _unusable(name, error) from error
    with device:
        yield _SerialPort(device)


def is_loopback(host: str | None) -> bool:
    """No name is looked up: the answer could be another by the time that it is used."""
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def is_remote(name: str) -> bool:
    """Whether the port is reached over a network, other than by loopback."""
    scheme, is_url, _ = name.lower().partition("://")
    if not is_url or scheme in _LOCAL_SCHEMES:
        return False
    with suppress(ValueError):
        return not is_loopback(urlsplit(name).hostname)
    return True


def _unusable(name: str, error: Exception) -> InputError:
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
