"""Builds HTML as a tree, so that a string can only ever become text."""

import re
from xml.etree.ElementTree import Element

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


def _printable(value: object) -> str:
    return _UNPRINTABLE.sub("\ufffd", str(value))


def tag(name: str, /, *children: Element | str, **attributes: object) -> Element:
    """In an attribute's name, `_` stands for `-` and a last one is dropped, as in `class_`."""
    element = Element(name)
    for key, value in attributes.items():
        element.set(key.rstrip("_").replace("_", "-"), _printable(value))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + _printable(child)
        else:
            element.text = (element.text or "") + _printable(child)
    return element
