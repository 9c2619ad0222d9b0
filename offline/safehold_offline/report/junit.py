"""JUnit XML, which CI systems show as a list of tests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

JUNIT = "junit.xml"
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    problem: str | None = None  # None: it passed
    required: bool = True  # if not, a problem shows as skipped
    output: str = ""

    @property
    def mark(self) -> str | None:
        return None if self.problem is None else "failure" if self.required else "skipped"


def junit_xml(command: str, cases: Sequence[Case]) -> bytes:
    suites: dict[str, list[Case]] = {}
    for case in cases:
        suites.setdefault(case.suite, []).append(case)
    root = ElementTree.Element("testsuites", _counts(cases), name=f"safehold {command}")
    for name, members in suites.items():
        skipped = str(sum(case.mark == "skipped" for case in members))
        suite = ElementTree.SubElement(
            root, "testsuite", _counts(members), name=name, skipped=skipped
        )
        for case in members:
            element = ElementTree.SubElement(suite, "testcase", classname=name, name=case.name)
            if case.mark:
                headline = (case.problem or "").partition("\n")[0]
                ElementTree.SubElement(element, case.mark, message=headline).text = case.problem
            if case.output:
                ElementTree.SubElement(element, "system-out").text = case.output
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def is_our_junit(head: bytes) -> bool:
    """From how a file begins."""
    return re.match(rb'<\?xml [^>]*>\n<testsuites [^>]*name="safehold ', head) is not None


def _counts(cases: Sequence[Case]) -> dict[str, str]:
    failed = sum(case.mark == "failure" for case in cases)
    return {"tests": str(len(cases)), "failures": str(failed), "errors": "0"}
