"""JUnit XML: a suite for each case and a test for each check, valid against Jenkins' junit-10.xsd."""

from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite

from perfgate.reports import explanation, terminal, wording
from perfgate.result import CaseResult, Result, Verdict
from perfgate.text import lines, one_line


def render(result: Result) -> str:
    suites = [_suite(result, case) for case in result.cases]
    for suite in (each for each in result.suites if each.skipped):
        skipped = [TestCase(one_line(f"{suite.name} {name}"), classname=one_line(suite.name)) for name in suite.skipped]
        for test, why in zip(skipped, suite.skipped.values(), strict=True):
            test.add_skipped_info(one_line(why) or "skipped")
        suites.append(_corrected(TestSuite(one_line(suite.name), skipped), 0.0))
    if result.errors:
        numbered = enumerate(result.errors, 1)
        tests = [_test("perfgate", f"gate {number}", "error", error, error, result) for number, error in numbered]
        suites.append(_corrected(TestSuite("perfgate", tests), 0.0))
    root = ElementTree.Element("testsuites", name="perfgate", time=f"{result.seconds:.3f}")
    for total in ("tests", "failures", "errors"):
        root.set(total, str(sum(int(suite.attrib[total]) for suite in suites)))
    root.extend(suites)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _suite(result: Result, case: CaseResult) -> ElementTree.Element:
    passed = case.verdict == "pass" and not (case.exact_changes or case.notes or wording.beside_speed(case))
    details = "" if passed else terminal.as_text(terminal.case_parts(result, case, False, set()), None).strip()
    details = "\n".join([details, *case.warnings]).strip()
    tests = [
        _test(case.name, check.name, check.verdict, explanation.summary(case, check), details, result)
        for check in case.checks
    ]
    if case.error:
        tests.append(_test(case.name, "run", "error", case.error, details, result))
    properties = {"mode": case.mode, "base": result.base_commit or "none"}
    suite = TestSuite(one_line(case.name), tests, properties=properties, file=one_line(result.config or "") or None)
    return _corrected(suite, case.seconds)


def _test(case: str, check: str, verdict: Verdict, message: str, details: str, result: Result) -> TestCase:
    test = TestCase(one_line(f"{case} {check}"), classname=one_line(case))
    # junit-xml drops a failure that has no text, and the test would pass.
    summary = one_line(message) or verdict
    body = lines(f"{summary}\n\n{details}".strip())
    if verdict == "error":
        test.add_error_info(summary, body, "error")
    elif verdict == "fail" or (verdict == "inconclusive" and result.strict):
        test.add_failure_info(summary, body, verdict)
    elif verdict == "inconclusive":
        test.add_skipped_info(f"inconclusive: {summary}", body)
    else:
        test.stdout = body
    return test


def _corrected(suite: TestSuite, seconds: float) -> ElementTree.Element:
    """Builds a suite's XML, fixing an attribute and the times that junit-xml writes against the schema."""
    element: ElementTree.Element = suite.build_xml_doc()
    del element.attrib["disabled"]
    element.set("time", f"{seconds:.3f}")
    for test in element.iter("testcase"):
        test.set("time", f"{seconds / len(suite.test_cases):.3f}")
    return element
