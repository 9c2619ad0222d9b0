"""The pages in a real browser, and what CI reads, for a mission with hostile names."""

import os
import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from safehold_models.examples import copy_example
from safehold_sim.results.earlier import EARLIER
from support.command import assert_bad_input, in_process, safehold

pytestmark = pytest.mark.xdist_group("pages")

HOSTILE = "=1+1 <script>document.title='run'</script> & ]]>"
SCENARIO = "=1+1<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def folder(pendulum_build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    mission = copy_example("pendulum", folder)
    text = mission.read_text().replace('name = "pendulum"', f'name = "{HOSTILE}"')
    mission.write_text(text.replace('angle = "rad"', 'angle = "<b>$^$"'))
    shutil.copytree(pendulum_build.out / "cache", folder / "build/cache")
    options = "--key", pendulum_build.key, "--out", folder / "build", "--jobs", 1
    run = in_process("certify", mission, *options)
    assert run.code == 0, run.err
    failing = folder / f"{SCENARIO}.toml"
    failing.write_text(f'format = 1\ndescription = "{HOSTILE}"\nduration_s = 1\nexpect.trips = 5')
    options = "--trust", pendulum_build.public_key, "--jobs", 1
    run = in_process("hil", folder / "build", folder / "scenarios/shove.toml", failing, *options)
    assert run.code == 1, run.err
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") or "CI" in os.environ):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), timeout=600_000)


def opened(browser, path):
    """Checks what the pages have in common."""
    page, fetched = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.set_default_timeout(600_000)
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(path.as_uri())
    assert len([url for url in fetched if not url.startswith("data:")]) == 1
    assert HOSTILE in page.title() and HOSTILE in page.inner_text("h1")
    assert page.locator("script, b, [onerror]").count() == 0
    assert page.evaluate(
        "document.images.length && [...document.images].every(i => i.naturalWidth)"
    )
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    lost = "[...document.links].filter(a => !document.getElementById(a.hash.slice(1))).length"
    assert page.evaluate(lost) == 0
    return page


def test_the_audit(browser, folder):
    log, path = folder / f"build/runs/{SCENARIO}.jsonl", folder / "audit.html"
    assert in_process("audit", folder / "build", log, "--page", path).code == 0
    page = opened(browser, path)
    assert "evidence, not proof" in page.inner_text("body")
    assert "pendulum.disturbance.push" in page.inner_text("#assumptions")


def test_the_report(browser, folder):
    page = opened(browser, folder / "build/report.html")
    assert not page.locator("tr.claim").first.is_visible()
    for family in page.locator("summary").all():
        family.click()
    rows = [row.split("\t") for row in page.locator("tr.claim").all_inner_texts()]
    rows = {name: rest for name, *rest in rows}
    bundle = in_process("inspect", folder / "build/bundle.bin", "--json").json
    assert set(rows) == set(bundle["claims"])
    verdict, _, margin, checker, _ = rows["pendulum.fallback"]
    assert (verdict, checker) == ("proved", "split tree") and 1 < float(margin.rstrip("%")) < 50
    assert rows["modes"][2:4] == ["exact", "invariant"]
    assert "implies(barred, not network)" in rows["property:ground_can_stop_network"][1]
    assert bundle["sha256"] in page.inner_text("#hashes")
    assert "numba" in page.inner_text("body")
    page.click("tr.claim a:text('noise')")
    assert "angle ±0.001 <b>$^$" in page.inner_text("li:target")


def test_a_spacecrafts_first_screen_is_for_a_review_board(browser, slew_build):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto((slew_build.out / "report.html").as_uri())
    summary = page.locator(".summary")
    box, text = summary.bounding_box(), summary.inner_text()
    assert box["y"] + box["height"] < 800 and summary.locator("img").count() == 1
    assert summary.locator("h2").all_inner_texts() == ["Guarantee", "Assumptions", "Not covered"]
    for words in ("more than 35° from sun", "less than 3°/s", "within 8% of", "while the board is"):
        assert words in text


def test_the_bench_page_puts_a_failure_first(browser, folder):
    page = opened(browser, folder / "build/runs/bench.html")
    assert page.locator("h3").all_inner_texts() == [f"{SCENARIO} failed", "shove passed"]
    assert "1 of 2 simulated runs passed" in page.inner_text("body")


def test_names_stay_text_in_junit_xml(folder):
    suites = ElementTree.parse(folder / "build/junit.xml").findall("testsuite")
    assert suites[0].get("name") == f"{HOSTILE}.hard"
    failed = ElementTree.parse(folder / "build/runs/junit.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failed] == [SCENARIO]


def test_check_writes_junit_xml_when_it_fails(folder, tmp_path):
    build = shutil.copytree(folder / "build", tmp_path / "build")
    next((build / "evidence/proofs").iterdir()).unlink()
    assert in_process("check", build, "--junit", tmp_path / "check.xml").code == 1
    assert ElementTree.parse(tmp_path / "check.xml").getroot().get("failures") == "1"


def test_inspect_needs_only_the_base_install(folder, pendulum_build, tmp_path):
    def inspect(path, *options):
        return safehold("inspect", path, *options, "--json", without=("numba", "pydantic"))

    trust, bundle = ("--trust", pendulum_build.public_key), folder / "build/bundle.bin"
    signed = inspect(bundle, *trust).json
    assert (signed["name"], signed["signature"]) == (HOSTILE, "trusted")
    unsigned = inspect(folder / "build/payload.bin").json
    assert (unsigned["signature"], unsigned["needs"]) == ("none", signed["needs"])
    (tmp_path / "cut.bin").write_bytes(bundle.read_bytes()[:-1])
    assert inspect(tmp_path / "cut.bin").code == 1
    assert inspect(folder / "build/payload.bin", *trust).code == 1
    assert_bad_input(inspect(tmp_path / "absent.bin"), "absent.bin")


def test_ctrl_c_on_the_bench_loses_no_earlier_result(folder, pendulum_build, tmp_path):
    runs = shutil.copytree(folder / "build/runs", tmp_path / "runs")
    before = {path.name: path.read_bytes() for path in runs.iterdir()}
    (tmp_path / "shove.toml").write_text("format = 1\nduration_s = 10000")
    options = "--trust", pendulum_build.public_key, "--out", runs
    with subprocess.Popen(
        [sys.executable, "-m", "safehold_runtime", "hil", folder / "build", "shove.toml", *options],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("Flying" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    # They are set aside, or are back in place if the flight had not yet begun.
    after = [*runs.glob("*.*"), *runs.glob(f"{EARLIER}/*")]
    assert {path.name: path.read_bytes() for path in after}.items() >= before.items()
