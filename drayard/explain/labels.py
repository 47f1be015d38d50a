"""Label selectors as kubectl's `-l` takes them, for objects that are already in hand."""

import re
from collections.abc import Callable, Mapping

from dra.errors import Invalid
from dra.kube.objects import NodeSelector, NodeSelectorTerm, Requirement
from drayard.explain.placement import matches

_KEY = r"([-./\w]+)"
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}


def label_selector(text: str) -> Callable[[Mapping[str, str]], bool]:
    terms = re.split(r",(?![^(]*\))", text)
    selector = NodeSelector((NodeSelectorTerm(tuple(_requirement(one.strip()) for one in terms)),))
    return lambda labels: matches(selector, labels)


def _requirement(term: str) -> Requirement:
    if match := re.fullmatch(rf"(!?)\s*{_KEY}", term):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    if match := (
        re.fullmatch(rf"{_KEY}\s*(==?|!=)\s*([-.\w]*)", term)
        or re.fullmatch(rf"{_KEY}\s+(in|notin)\s*\(([-.\w\s,]*)\)", term)
    ):
        values = tuple(value.strip() for value in match[3].split(","))
        return Requirement(match[1], _OPERATORS[match[2]], values)
    raise Invalid(
        f"{term[:64]!r} is no label selector; write KEY=VALUE, KEY!=VALUE, KEY, !KEY, "
        "'KEY in (A,B)' or 'KEY notin (A,B)'"
    )
