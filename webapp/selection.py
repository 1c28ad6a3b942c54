"""What one person is looking at. It lives in their URL and nowhere else."""

import dataclasses
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

VIEWS = ("answer", "diff", "pictures", "ranks")


@dataclass(frozen=True)
class Selection:
    run: str
    view: str = "answer"
    finding: str = ""
    align: str = ""  # "meaning", or by key
    left: str = ""  # the two ranks compared
    right: str = ""
    op: str = ""
    group: str = ""
    label: str = ""
    at: str = ""  # an instance: KEY, or GROUP.KEY.OCCURRENCE
    side: str = ""  # "right" when `at` is the right side's, as keys differ by meaning
    start: str = ""  # the first row of the page
    unfold: str = ""

    @classmethod
    def from_url(cls, run: str, query: str) -> "Selection":
        known = {field.name for field in dataclasses.fields(cls)} - {"run"}
        given = {k: v[:200] for k, v in parse_qsl(query.lstrip("?")) if k in known}
        if given.get("view") not in VIEWS:
            given["view"] = "diff" if "at" in given else "answer"
        return cls(run, **given)

    def url(self, **changes: object) -> str:
        fields = dataclasses.asdict(self) | {name: str(value) for name, value in changes.items()}
        run = fields.pop("run")
        if fields["view"] == "answer" and not fields["at"]:
            del fields["view"]
        query = urlencode({name: value for name, value in fields.items() if value})
        return f"/runs/{run}" + (f"?{query}" if query else "")


def number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text.strip()) else None
