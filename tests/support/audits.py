"""Runs `safehold audit`, and picks from its result."""

from support.command import in_process


def audited(*arguments):
    run = in_process("audit", *arguments, "--json")
    assert run.code in (0, 1, 3), run.err
    assert run.code == {"passed": 0, "failed": 1, "unknown": 3}[run.json["verdict"]]
    return run.json


def having(result, verdict):
    return {one["name"]: one for one in result["assumptions"] if one["verdict"] == verdict}
