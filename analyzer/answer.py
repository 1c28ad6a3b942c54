"""How an answer displays itself. Renderers import the answers, and so are imported on first use."""

import importlib
from typing import Any, ClassVar


class Answer:
    # Modules of `renderers`, with a `to_dict` and a `to_text`.
    _json_renderer: ClassVar[str]
    _text_renderer: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        return dict(_renderer(self._json_renderer).to_dict(self))

    def __repr__(self) -> str:
        return str(_renderer(self._text_renderer).to_text(self))


class HtmlAnswer(Answer):
    """One that a notebook shows as HTML."""

    _html_renderer: ClassVar[str]  # with a `to_fragment`

    def _repr_html_(self) -> str:
        return str(_renderer(self._html_renderer).to_fragment(self))


def _renderer(name: str) -> Any:
    return importlib.import_module(f".renderers.{name}", __package__)
