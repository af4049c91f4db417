"""The checks as JUnit XML, for CI servers."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from simmer.errors import InputError
from simmer.files import replace_file
from simmer.report.schema import Check

_HEADER = b"<?xml version='1.0' encoding='utf-8'?>\n<testsuites name=\"simmer\">"


def require_replaceable(path: Path) -> None:
    """Raise InputError unless `path` is absent, empty or an earlier result."""
    if path.exists() and not (path.is_file() and path.read_bytes()[: len(_HEADER)] in (b"", _HEADER)):
        raise InputError(f"{path} exists and is not Simmer's to replace; pass --junit another name")


def write_checks(path: Path, name: str, checks: Sequence[Check]) -> None:
    statuses = Counter(check.status for check in checks)
    counts = {"tests": len(checks), "failures": statuses["failed"], "skipped": statuses["skipped"]}
    root = ElementTree.Element("testsuites", name="simmer")
    suite = ElementTree.SubElement(root, "testsuite", {key: str(n) for key, n in counts.items()}, name=name)
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=check.name)
        detail = "".join(character for character in check.detail if character.isprintable())
        if check.status == "passed":
            ElementTree.SubElement(case, "system-out").text = detail
        else:
            tag = "failure" if check.status == "failed" else "skipped"
            ElementTree.SubElement(case, tag, message=detail)
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, ElementTree.tostring(root, "utf-8", xml_declaration=True))
