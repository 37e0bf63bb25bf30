"""Writes an eval as JUnit XML, with a testsuite for each profile and in it a testcase for each case."""

import os
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from batchcode.evals.scores import Scorecard, Tally, Trial

# XML 1.0 cannot hold these, not even as character references.
_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def _legal(text: str) -> str:
    return _FORBIDDEN.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _testcase(label: str, classname: str, trials: Sequence[Trial]) -> Element:
    seconds = sum(trial.result.elapsed for trial in trials)
    element = Element("testcase", name=_legal(label), classname=_legal(classname), time=f"{seconds:.3f}")
    failed = [trial for trial in trials if trial.reasons and not trial.is_cut_short]
    if failed:
        error = next((trial.result.error for trial in failed if trial.result.error), None)
        message = f"{Tally.of(trials)} passed; {failed[0].reasons[0]}"
        kind, code = ("error", error.code) if error else ("failure", "expectation")
        places = ((f"repeat {trial.repeat}, session {trial.result.name}", trial.reasons) for trial in failed)
        lines = (f"{place}: {reason}" for place, reasons in places for reason in reasons)
        SubElement(element, kind, type=code, message=_legal(message)).text = _legal("\n".join(lines))
    elif any(trial.is_cut_short for trial in trials):
        SubElement(element, "skipped", message="The eval was interrupted.")
    return element


def _count(element: Element) -> None:
    cases = element.findall(".//testcase")
    element.set("tests", str(len(cases)))
    for attribute, tag in _COUNTED.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
    element.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")


def junit_of(card: Scorecard) -> bytes:
    name = os.path.splitext(os.path.basename(card.suite.path))[0]
    root = Element("testsuites", name=_legal(name))
    for profile in card.profiles:
        group = SubElement(root, "testsuite", name=_legal(f"{name}.{profile}"))
        for case in card.suite.cases:
            group.append(_testcase(case.label, f"{name}.{profile}", card.trials[case.label, profile]))
        _count(group)
    _count(root)
    indent(root)
    return b'<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, "unicode").encode() + b"\n"
