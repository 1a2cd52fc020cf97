"""Validation that is stated once and enforced twice: by the API server, and by pydantic where there is no cluster."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, GetJsonSchemaHandler, ValidationError
from pydantic.alias_generators import to_camel, to_snake
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError, core_schema

VALIDATIONS = "x-kubernetes-validations"
Fault = tuple[tuple[str | int, ...], str]
_NO_FIELDS: frozenset[str] = frozenset()


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        strict=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def model_post_init(self, _: Any) -> None:
        # Nothing asks which fields were given, and the set of their names is most of a cached spec's size.
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)


@dataclass(frozen=True, eq=False)
class Rule:
    """An annotation. Without `cel` only the operator can check it; without `holds` only the API server can."""

    message: str
    cel: str | None = None
    holds: Callable[[Any], object] | None = None

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        result = handler(schema)
        rules = [{"rule": self.cel, "message": self.message}] if self.cel else []
        return result | {VALIDATIONS: result.get(VALIDATIONS, []) + rules}

    def _check(self, value: object) -> object:
        if self.holds and not self.holds(value):
            raise PydanticCustomError("rule", "{message}", {"message": self.message})
        return value


@dataclass(frozen=True, eq=False)
class Keywords:
    """An annotation that adds keywords to a field's OpenAPI schema."""

    keywords: dict[str, Any]

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema) | self.keywords


class UniqueBy(Rule):
    """A list that works as a map."""

    def __init__(self, field: str) -> None:
        attribute = to_snake(field)
        super().__init__(
            f"each {field} may be listed only once",
            holds=lambda items: len({getattr(item, attribute) for item in items}) == len(items),
        )
        self.field = field

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema) | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [self.field]}


def cel_matches(subject: str, pattern: str) -> str:
    return f'{subject}.matches(r"^({pattern})$")'


def matches(pattern: str, message: str) -> Rule:
    return Rule(message, cel_matches("self", pattern), re.compile(pattern).fullmatch)


def never_matches(pattern: str, message: str) -> Rule:
    match = re.compile(pattern).fullmatch
    return Rule(message, "!" + cel_matches("self", pattern), lambda text: not match(text))


def names_match(pattern: str, message: str) -> Rule:
    match = re.compile(pattern).fullmatch
    return Rule(message, f"self.all(n, {cel_matches('n', pattern)})", lambda names: all(map(match, names)))


def names_never_match(pattern: str, message: str) -> Rule:
    match = re.compile(pattern).fullmatch
    return Rule(message, f"self.all(n, !{cel_matches('n', pattern)})", lambda names: not any(map(match, names)))


def fields_for(tag: str, value: str, needs: Sequence[str], refuses: Sequence[str], example: str) -> Rule:
    """One form of a tagged object: the fields it needs, and those that belong to other forms."""
    present = dict.fromkeys(needs, True) | dict.fromkeys(refuses, False)
    checks = " && ".join(f"{'' if wanted else '!'}has(self.{name})" for name, wanted in present.items())
    attributes = [(to_snake(name), wanted) for name, wanted in present.items()]
    return Rule(
        f"write {example}, with no fields of another {tag}",
        f"self.{tag} != '{value}' || ({checks})",
        lambda model: (
            getattr(model, tag) != value
            or all((getattr(model, name) is not None) == wanted for name, wanted in attributes)
        ),
    )


def unchanged(path: str) -> str:
    """CEL for an optional field that is neither added, dropped nor changed. Comparing optionals costs too much."""
    steps = list(itertools.accumulate(path.split("."), "{}.{}".format))
    new, old = (" && ".join(f"has({root}.{step})" for step in steps) for root in ("self", "oldSelf"))
    return f"({new}) ? ({old} && self.{path} == oldSelf.{path}) : !({old})"


def immutable(path: str, message: str) -> Rule:
    return Rule(message, unchanged(path))


def field_errors(error: ValidationError) -> list[Fault]:
    """Each fault as a path and a message. Neither holds a value from the input."""
    return [(details["loc"], _message(details)) for details in error.errors(include_url=False)]


def field_name(path: tuple[str | int, ...]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


def summarise(faults: Sequence[Fault]) -> str:
    return "; ".join(f"{field_name(path)}: {message}".removeprefix(": ") for path, message in faults[:5])


def _message(details: ErrorDetails) -> str:
    return {
        "extra_forbidden": "unknown field; check its spelling and indentation",
        "missing": "this field is required",
        "string_type": "must be text; put it in quotes",
        "model_type": "must be a mapping of fields",
    }.get(details["type"], details["msg"])
