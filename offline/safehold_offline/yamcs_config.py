"""What Yamcs needs, besides the dictionary, to reach a board through `safehold bridge`."""

import json
import os
import secrets
from pathlib import Path

from safehold_offline.report.output.files import writing
from safehold_offline.xtce import ROOT_CONTAINER, SYSTEM
from safehold_runtime.errors import InputError
from safehold_runtime.port import DEFAULT_LISTEN
from safehold_runtime.writing import write_new

HTTP_PORT = 8090
TELEMETRY_PORT = 10015

_SERVER = """\
services:
  - class: org.yamcs.http.HttpServer
    args:
      # Nobody has to log in, so whoever reaches this address can command the board.
      address: 127.0.0.1
      port: {http_port}
dataDir: {data}
cacheDir: {cache}
secretKey: "{secret}"
instances:
  - {system}
"""

_INSTANCE = """\
services:
  - class: org.yamcs.archive.XtceTmRecorder
  - class: org.yamcs.archive.CommandHistoryRecorder
  - class: org.yamcs.archive.EventRecorder
  - class: org.yamcs.archive.ReplayServer
  - class: org.yamcs.ProcessorCreatorService
    args:
      name: realtime
      type: realtime
  - class: org.yamcs.parameterarchive.ParameterArchive
    args:
      realtimeFiller:
        enabled: true

dataLinks:
  # safehold bridge --stream {host}:{telemetry_port}
  # By TCP, since Yamcs's UDP link would listen on every interface.
  - name: replies
    class: org.yamcs.tctm.TcpTmDataLink
    stream: tm_realtime
    host: {host}
    port: {telemetry_port}
    packetInputStreamClassName: org.yamcs.tctm.CcsdsPacketInputStream
    packetInputStreamArgs:
      maxPacketLength: 4096
    packetPreprocessorClassName: org.yamcs.tctm.GenericPacketPreprocessor
    packetPreprocessorArgs:
      # A reply holds no time. Its APID and count tell it from another of the same millisecond.
      useLocalGenerationTime: true
      timestampOffset: -1
      seqCountOffset: 0
      errorDetection:
        type: CRC-16-CCIIT
  # safehold bridge --listen {host}:{port}
  - name: requests
    class: org.yamcs.tctm.UdpTcDataLink
    stream: tc_realtime
    host: {host}
    port: {port}

mdb:
  - type: xtce
    args:
      file: {dictionary}

streamConfig:
  tm:
    - name: tm_realtime
      processor: realtime
      rootContainer: /{system}/{root}
  tc:
    - name: tc_realtime
      processor: realtime
  cmdHist: [cmdhist_realtime]
  event: [events_realtime]
"""

_PROCESSORS = """\
realtime:
  services:
    - class: org.yamcs.StreamTmPacketProvider
    - class: org.yamcs.StreamTcCommandReleaser
  config:
    subscribeAll: true

# Yamcs replays stored packets with these.
Archive:
  services:
    - class: org.yamcs.tctm.ReplayService
ParameterArchive:
  services:
    - class: org.yamcs.tctm.ReplayService
ArchiveRetrieval:
  services:
    - class: org.yamcs.tctm.ReplayService
"""


def yamcs_folder(dictionary: Path) -> Path | None:
    """None if the dictionary goes to a pipe or a device, such as a redirected /dev/stdout."""
    is_stream = dictionary.exists() and not dictionary.is_file()
    if is_stream or dictionary.absolute().parent in (Path("/dev"), Path("/dev/fd")):
        return None
    return dictionary.with_name(f"{dictionary.name}.yamcs")


def write_yamcs_config(folder: Path, dictionary: Path) -> list[str]:
    """Gives the names of the files that were there already. They are the user's, and are kept."""
    host, port = DEFAULT_LISTEN.split(":")
    values = {
        "system": SYSTEM,
        "root": ROOT_CONTAINER,
        "host": host,
        "port": port,
        "http_port": HTTP_PORT,
        "telemetry_port": TELEMETRY_PORT,
        "secret": secrets.token_hex(32),
        "dictionary": _quoted(dictionary),
        "data": _quoted(folder / "data"),
        "cache": _quoted(folder / "cache"),
    }
    forms = {
        "yamcs.yaml": _SERVER,
        f"yamcs.{SYSTEM}.yaml": _INSTANCE,
        "processor.yaml": _PROCESSORS,
    }
    kept = [name for name in forms if os.path.lexists(folder / name)]
    for name, form in forms.items():
        if name not in kept:
            with writing(folder):
                mode = 0o600 if form is _SERVER else 0o666  # it has the secret
                write_new(folder / name, form.format_map(values).encode(), mode)
    return kept


def _quoted(path: Path) -> str:
    """In full, since Yamcs may start in any folder. A JSON string is a YAML string."""
    text = str(path.absolute())
    if "${" in text:
        problem = "has '${' in its path, where Yamcs would put the value of a variable"
        raise InputError(path, problem, "Choose another name.")
    return json.dumps(text)
