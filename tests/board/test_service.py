"""The systemd unit. No test starts a systemd, so none runs under the unit's restrictions."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from string import Template

import pytest

from safehold_offline.signing import generate_link_key
from safehold_runtime.events import Driver
from safehold_runtime.ground import connect
from support.boards import cable
from support.bridges import PATIENCE_S
from support.firmware import needs_cc
from support.plans import make_plan, tick

NAME = "safehold-board.service"
UNIT = (files("safehold_runtime") / NAME).read_text()
PROGRAM = "/opt/safehold/bin/safehold"


def settings(name):
    lines = UNIT.replace("\\\n", " ").splitlines()
    return [line.partition("=")[2] for line in lines if line.startswith(f"{name}=")]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    (tmp_path / NAME).write_text(UNIT.replace(PROGRAM, sys.executable))  # which must exist
    command = ["systemd-analyze", "verify", tmp_path / NAME]
    done = subprocess.run(command, capture_output=True, text=True)
    # An unknown setting is only a warning.
    assert done.returncode == 0 and NAME not in done.stderr, done.stderr


@contextmanager
def service(variables):
    """ExecStart, expanded as systemd does it: ${NAME} is one word, and $NAME any number."""
    variables = dict(one.split("=", 1) for one in settings("Environment")) | variables
    program, *words = settings("ExecStart")[0].split()
    assert program == PROGRAM
    command = [sys.executable, "-m", "safehold_runtime"]
    for word in words:
        expanded = Template(word).substitute(variables)
        command += expanded.split() if word[0] == "$" and word[1] != "{" else [expanded]
    environment = os.environ | variables
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("The C core flies" in line for line in process.stderr)
            assert any("Listening" in line for line in process.stderr)
            yield process
        finally:
            process.kill()


@needs_cc
@pytest.mark.usefixtures("c_core")
def test_its_command_flies_a_bundle_and_has_it_after_a_restart(key_files, signed, tmp_path):
    link_key = generate_link_key(tmp_path / "ground")
    installed = {"trust.pub.pem": key_files[1], "board.link": link_key}
    for folder in (credentials := tmp_path / "credentials", state := tmp_path / "state"):
        folder.mkdir()
    for setting in settings("LoadCredential"):
        name, source = setting.split(":")
        shutil.copy(installed[Path(source).name], credentials / name)
        (credentials / name).chmod(0o440)  # as systemd's access list shows
    variables = {"CREDENTIALS_DIRECTORY": str(credentials), "STATE_DIRECTORY": str(state)}
    variables["SAFEHOLD_OPTIONS"] = "--deadline 600"
    with cable() as (near, far):
        for is_first in (True, False):
            with (
                service(variables | {"SAFEHOLD_PORT": far}) as process,
                connect(near, patience_s=PATIENCE_S, link_key=link_key) as ground,
            ):
                if is_first:
                    ground.upload(signed(make_plan()))
                report = [ground.tick(tick(period, (0.125, 0))) for period in range(3)][-1]
                assert (report.driver, report.actuators) == (Driver.NETWORK, (-0.5,))
                process.terminate()
                assert [str(process.wait())] == settings("SuccessExitStatus")
