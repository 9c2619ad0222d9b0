import os
import pkgutil
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click
import pytest

from safehold_runtime.cli import safehold

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.skipif(not (shutil.which("socat") or "CI" in os.environ), reason="needs socat")
def test_the_tutorial_works_in_an_empty_folder(tmp_path):
    page, folder = (ROOT / "docs/tutorial.md").read_text(), tmp_path / "empty"
    folder.mkdir()
    for name, text in re.findall(r"Save it as `(.+?)`:\n\n```\w+\n(.*?)```", page, re.S):
        (folder / name).write_text(text)
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (tmp_path / "log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-ex", "-c", script],
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        assert shell.wait(timeout=1500) == 0, (tmp_path / "log").read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert "network took over" in (folder / "build/runs/sunlight.jsonl").read_text().lower()


def test_the_reference_names_every_command_and_option():
    rows = (ROOT / "docs/commands.md").read_text()
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for name in safehold.list_commands(None):
        assert f"| `{name}" in rows
        options = [
            p for p in safehold.get_command(None, name).params if isinstance(p, click.Option)
        ]
        missing = [
            x for x in options if not any(name in manual for name in x.opts + x.secondary_opts)
        ]
        assert not missing, name


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_the_reference_names_only_functions_that_exist():
    names = re.findall(r"`(safehold_\w+\.[\w.]+)`", (ROOT / "docs/commands.md").read_text())
    assert names and all(callable(pkgutil.resolve_name(name)) for name in names)


def test_the_manuals_cluster_listens_only_where_it_is_told():
    lines = re.findall(r"^dask .*", (ROOT / "docs/ci.md").read_text(), re.M)
    assert lines and all("--host " in x and "--dashboard-address 127.0.0.1:" in x for x in lines)
