"""Turning the shared element tree into Dash components."""

from typing import Any

from dash import dcc, html

from ..analyzer.renderers.markup import Element

_PROPERTIES = {"colspan": "colSpan", "tabindex": "tabIndex"}


def to_dash(node: Element | str, figures: dict[str, Any]) -> Any:
    if isinstance(node, str):
        return node
    properties: dict[str, Any] = {
        _PROPERTIES.get(name, name): value for name, value in node.attributes
    }
    if node.classes:
        properties["className"] = node.classes
    if node.tag == "input":  # Dash has no plain one
        return dcc.Input(**properties)
    if node.tag == "graph":
        name = properties["name"]
        config: Any = {"displayModeBar": False}
        return dcc.Graph(id={"graph": name}, figure=figures[name], config=config)
    children = [to_dash(child, figures) for child in node.children]
    only_text = len(children) == 1 and isinstance(children[0], str)
    return getattr(html, node.tag.capitalize())(
        children[0] if only_text else children, **properties
    )
