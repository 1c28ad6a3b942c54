"""Writes the list in docs/errors.md from the catalogue of known errors."""

from pathlib import Path

from tracediff.analyzer.tensorflow.known_errors import FAMILIES

PAGE = Path(__file__).parents[1] / "docs" / "errors.md"
MARK = "<!-- scripts/list_errors.py writes the rest of this page. -->\n"


def page() -> str:
    lines = []
    for family, entries in FAMILIES.items():
        lines += ["", f"## {family}", "", "| message | what it means | help |", "|---|---|---|"]
        lines += [
            f"| `` {known.example} `` | **{known.title}.** {known.cause} | {known.help} |"
            for known in entries
        ]
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
