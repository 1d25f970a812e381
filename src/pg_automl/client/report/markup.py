"""HTML and SVG as a tree. Only its serialiser writes markup, so users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

Child = Element | str | None


def tag(kind: str, /, *children: Child, **attributes: Any) -> Element:
    """`kind` is a name, then any classes after dots. An attribute's underscores become hyphens."""
    name, *classes = kind.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), f"{value:.1f}" if type(value) is float else str(value))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def svg(width: float, height: float, label: str, *children: Child) -> Element:
    box = f"0 0 {width:.0f} {height:.0f}"
    return tag("svg", *children, viewBox=box, width=round(width), role="img", aria_label=label)


def label(kind: str, text: str, x: float, y: float, most: int = 40, **attributes: Any) -> Element:
    """SVG does not wrap, so long text is cut, and whole in its tooltip."""
    if len(text) <= most:
        return tag(f"text.{kind}", text, x=x, y=y, **attributes)
    return tag(f"text.{kind}", text[: most - 1] + "…", tag("title", text), x=x, y=y, **attributes)


def table(headings: Sequence[str], rows: Iterable[Element], numeric: Iterable[int] = ()) -> Element:
    body = tag("tbody", *rows)
    head = tag("tr", *(tag("th", heading) for heading in headings))
    for index in numeric:
        for row in (head, *body):
            row[index].set("class", "number")
    return tag("div.scrolls", tag("table", tag("thead", head), body))


def section(name: str, title: str, note: str | None, *content: Child) -> Element:
    return tag("section", tag("h2", title), tag("p", note) if note else None, *content, id=name)


def document(root: Element) -> str:
    return "<!DOCTYPE html>\n" + ElementTree.tostring(root, "unicode", method="html") + "\n"
