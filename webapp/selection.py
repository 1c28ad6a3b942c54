"""What one person is looking at. It lives in their URL and nowhere else."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

TABS = ("answer", "diff", "pictures", "values", "speed", "ranks")
VIEWS = (*TABS, "compare")


@dataclass(frozen=True)
class Selection:
    run: str
    view: str = "answer"
    attempt: str = ""  # the latest, unless one is named
    other: str = ""  # the run that this one is compared with
    finding: str = ""
    align: str = ""  # "meaning", or by key
    left: str = ""  # the two ranks compared
    right: str = ""
    op: str = ""
    group: str = ""
    label: str = ""
    at: str = ""  # an instance: KEY, KEY#USE, or GROUP.KEY.OCCURRENCE
    side: str = ""  # "right" when `at` is the right side's, as keys differ by meaning
    start: str = ""  # the first row of the page
    unfold: str = ""
    rank: str = ""  # what was clicked in a picture
    step: str = ""
    variable: str = ""
    span: str = ""  # of the timeline: FROM~TO in seconds, "all" or "longest"
    page: str = ""  # of a picture's ranks or variables

    @classmethod
    def from_url(cls, run: str, query: str) -> Selection:
        known = {field.name for field in dataclasses.fields(cls)} - {"run"}
        given = {k: v[:200] for k, v in parse_qsl(query.lstrip("?")) if k in known}
        if given.get("view") not in (VIEWS if "other" in given else TABS):
            given["view"] = "diff" if "at" in given else "answer"
        return cls(run, **given)

    def afresh(self, **changes: object) -> str:
        """The URL of the same finding, with every filter and choice undone."""
        return Selection(self.run, self.view, self.attempt, finding=self.finding).url(**changes)

    def url(self, **changes: object) -> str:
        fields = dataclasses.asdict(self) | {name: str(value) for name, value in changes.items()}
        run = fields.pop("run")
        if fields["view"] == "answer" and not fields["at"]:
            del fields["view"]
        query = urlencode({name: value for name, value in fields.items() if value})
        return f"/runs/{run}" + (f"?{query}" if query else "")


def number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text.strip()) else None
