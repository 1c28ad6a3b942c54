"""The right answers for the examples, from examples/expected.toml."""

import re
import sys

from builder import ROOT

from tracediff.analyzer.renderers.text import to_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

EXPECTED = tomllib.loads((ROOT / "examples" / "expected.toml").read_text())


def assert_is_right(name, report):
    expected, text = EXPECTED[name], to_text(report, 120)
    assert report.verdict.value in expected["verdicts"], text
    first = report.to_dict()["findings"][0] if report.findings else {}
    for field in ("kind", "instance_key", "culprit_ranks"):
        assert first.get(field) == expected.get(field, first.get(field)), text
    labels = " ".join(str(side["label"]) for side in first.get("sides", []))
    assert all(word in labels for word in expected.get("labels", [])), text
    source = (ROOT / "examples" / f"{name}.py").read_text().splitlines()
    culprits = [rf"{name}\.py:{n}\b" for n, code in enumerate(source, 1) if "# CULPRIT" in code]
    for pattern in culprits + expected.get("mentions", []):
        assert re.search(pattern, text, re.IGNORECASE), f"no {pattern} in:\n{text}"
    narrow = to_text(report, 80).splitlines()
    assert len(narrow) <= 45 and max(map(len, narrow)) <= 80
