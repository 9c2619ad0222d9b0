"""A serial line that a scenario can spoil."""

from collections.abc import Collection

from safehold_runtime.port import Port


class Line:
    """Faults strike the first try of a period's exchange, so the link's own repeats get through."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self._faults: Collection[str] = ()
        self._tries = 0

    def start_period(self, faults: Collection[str]) -> None:
        self._faults, self._tries = faults, 0

    def write(self, data: bytes) -> None:
        self._tries += 1
        if self._tries == 1 and "corrupt" in self._faults:
            middle = len(data) // 2
            data = data[:middle] + bytes([data[middle] ^ 0x10]) + data[middle + 1 :]
        self._port.write(data * 2 if "repeat" in self._faults else data)

    def read(self) -> bytes:
        data = self._port.read()
        return b"" if self._tries == 1 and "lose replies" in self._faults else data
