"""`safehold bridge` in a process, and the programs that talk to it. All are on loopback."""

import re
import socket
import subprocess
import sys
from contextlib import contextmanager

from safehold_runtime import link
from support.boards import NOT_BASE

PATIENCE_S = 120  # only a test that fails waits this long


def address_of(udp):
    return "{}:{}".format(*udp.getsockname())


@contextmanager
def loopback_socket():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.settimeout(PATIENCE_S)
        yield udp


def heard(udp):
    """The next packet, whose length and CRC must be right."""
    packet = link.decode_packet(udp.recv(1 << 16))
    assert packet
    return packet


def unfinished(sequence, request):
    """As a dictionary leaves it."""
    data = link.encode_packet(link.Packet(sequence, request))
    return data[:4] + bytes(2) + data[6:-2] + bytes(2)


class RunningBridge:
    def __init__(self, process):
        self.process, self.port = process, None

    @property
    def url(self):
        return f"udp://127.0.0.1:{self.port}"

    def says(self, words):
        """The next line of its log that has these words."""
        lines = []
        for line in self.process.stderr:
            if words in line:
                return line
            lines.append(line)
        raise AssertionError("".join(lines))

    def listens(self):
        self.port = int(re.search(r":(\d+),", self.says("Listening"))[1])
        return self

    def send(self, udp, datagram):
        udp.sendto(datagram, ("127.0.0.1", self.port))

    def ask(self, udp, sequence, request):
        self.send(udp, link.encode_packet(link.Packet(sequence, request)))
        packet = heard(udp)
        assert packet.sequence == sequence
        return packet.message


@contextmanager
def bridge_process(port, *more):
    """On the base install, and on a UDP port that the system picks."""
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({NOT_BASE!r}));"
        "from safehold_runtime.cli import main; main()"
    )
    options = ["--port", port, "--listen", "127.0.0.1:0", "--patience", PATIENCE_S, *more]
    command = [sys.executable, "-c", program, "bridge", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield RunningBridge(process)
        finally:
            process.kill()
