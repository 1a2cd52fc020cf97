"""Fields of a JSON document, by path. Documents are never changed in place."""

from typing import Any

from nimblebrain_operator.workdir.json_files import Json
from nimblebrain_operator.workdir.rows import mapping

Path = tuple[str, ...]
APPS = "oauthOperatorApps"
ROUTES = ("notifications", "routes")
SOURCES = ("notifications", "sources")


def value_at(document: Json, path: Path) -> Any:
    value: Any = document
    for part in path:
        value = mapping(value).get(part)
    return value


def with_value(document: Json, path: Path, value: Any) -> Json:
    """A copy with one field set. None removes the field, and the objects that this leaves empty."""
    if len(path) > 1:
        value = with_value(mapping(document.get(path[0])), path[1:], value) or None
    return {k: v for k, v in document.items() if k != path[0]} if value is None else document | {path[0]: value}


def same_json(first: Any, second: Any) -> bool:
    """To Python, true equals 1."""
    if first is second or first != second:
        return first is second
    if isinstance(first, dict):
        return all(same_json(child, second[name]) for name, child in first.items())
    if isinstance(first, list):
        return all(map(same_json, first, second))
    return isinstance(first, bool) == isinstance(second, bool)
