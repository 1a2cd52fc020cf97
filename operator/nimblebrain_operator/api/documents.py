"""YAML and JSON files as people save them, with the line of every field and limits on size and depth."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import yaml

from nimblebrain_operator.errors import UserError

MAX_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 64
# Aliases can multiply a small file without limit.
MAX_ALIASED_NODES = 1_000_000
SUFFIXES = (".yaml", ".yml", ".json")

_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
# YAML reads all of JSON but an emoji written as two escapes. The first branch steps over an escaped backslash.
_ESCAPED_PAIR = re.compile(rb"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")

FieldPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Document:
    source: str
    value: Any
    node: yaml.Node

    def where(self, path: FieldPath = ()) -> str:
        """`file:line` of a field, or of its nearest parent that is there."""
        node = self.node
        line = node.start_mark.line
        for part in path:
            if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
                node = node.value[part]
                line = node.start_mark.line
            elif isinstance(node, yaml.MappingNode):
                if not (pairs := [pair for pair in node.value if pair[0].value == part]):
                    break
                line, node = pairs[-1][0].start_mark.line, pairs[-1][1]
        return f"{self.source}:{line + 1}"


def read_documents(file: BinaryIO, source: str, dialect: type[yaml.CSafeLoader]) -> Iterator[Document]:
    """Every document that is not empty."""
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UserError(f"{source}: larger than the limit of {MAX_BYTES >> 20} MiB; split it into several files")
    if _JSON_START.match(content):
        content = _ESCAPED_PAIR.sub(
            lambda found: json.loads(b'"%s"' % found[1]).encode() if found[1] else found[0], content
        )
    loader = dialect(content)
    try:
        _check_shape(content, source)
        while loader.check_node():
            node = loader.get_node()
            if node and (value := loader.construct_document(node)) is not None:
                yield Document(source, value, node)
    except yaml.MarkedYAMLError as error:
        # Not str(error): that quotes the line, which may hold a value.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "a value starts with '!'; put it in quotes" if "tag" in str(error.problem) else error.problem
        raise UserError(f"{source}:{line}: not valid YAML: {problem}") from None
    except (yaml.YAMLError, ValueError, KeyError, AttributeError):
        raise UserError(f"{source}: not valid YAML; save it as UTF-8 text, and quote odd values") from None


def without_nulls(value: Any) -> Any:
    """A field that is null does not survive `kubectl apply`."""
    if isinstance(value, dict):
        return {name: without_nulls(child) for name, child in value.items() if child is not None}
    return [without_nulls(child) for child in value] if isinstance(value, list) else value


@dataclass(slots=True)
class _Open:
    anchor: str | None
    nodes_before: int
    names: set[str] | None
    children: int = 0
    height: int = 0


def _check_shape(content: bytes, source: str) -> None:
    """Refuse deep nesting, alias bombs and repeated fields from the event stream, before anything recurses."""
    stack: list[_Open] = []
    anchors: dict[str | None, tuple[int, int]] = {}
    nodes = aliased = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        problem, height = None, 0
        if isinstance(event, yaml.NodeEvent) and stack:
            parent = stack[-1]
            parent.children += 1
            if parent.names is not None and parent.children % 2 and isinstance(event, yaml.ScalarEvent):
                if event.value in parent.names and event.value != "<<":
                    problem = f"field {event.value!r} appears twice; remove one, or put --- between documents"
                parent.names.add(event.value)
        if isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // 64
            anchors[event.anchor] = (size, 0)
            nodes += size
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchors.get(event.anchor, (0, 0))
            nodes, aliased = nodes + size, aliased + size
            if not size:
                problem = "an alias names no finished anchor; put a value that starts with '*' in quotes"
            elif aliased > MAX_ALIASED_NODES:
                problem = f"aliases expand to more than {MAX_ALIASED_NODES:,} values; write them out"
        elif isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(event.anchor, None)
            stack.append(_Open(event.anchor, nodes, set() if isinstance(event, yaml.MappingStartEvent) else None))
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            height = closed.height + 1
            anchors[closed.anchor] = (nodes - closed.nodes_before, height)
        if height and stack:
            stack[-1].height = max(stack[-1].height, height)
        if len(stack) + height > MAX_DEPTH:
            problem = f"nested deeper than the limit of {MAX_DEPTH} levels"
        if problem and event.start_mark:
            raise UserError(f"{source}:{event.start_mark.line + 1}: {problem}")
