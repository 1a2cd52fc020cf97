"""What an unquoted YAML value means. PyYAML agrees with neither kubectl nor the runtime.

Both keep a date or `1:30` as text, and take `1e3` for a number. Only kubectl takes `y`, `no` or `on` for a boolean.
"""

import math
import re
from typing import Any, ClassVar

import yaml

_TAG = "tag:yaml.org,2002:"
_TRUE, _FALSE = ("y", "yes", "on", "true"), ("n", "no", "off", "false")
_DIGITS = "[0-9][0-9_]*"
_NUMBERS = {
    "int": "[-+]?(0|[1-9][0-9_]*|0o?[0-7][0-7_]*|0x[0-9a-fA-F][0-9a-fA-F_]*|0b[01][01_]*)",
    "float": rf"[-+]?(\.[0-9]+|{_DIGITS}(\.[0-9_]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
}
# kubectl also takes Go's spellings, such as 0X1F and .5_0.
_GO_NUMBERS = {
    "int": f"(?i:{_NUMBERS['int']})",
    "float": rf"{_NUMBERS['float']}|\.[0-9]+(_[0-9]+)+([eE][-+]?[0-9]+)?",
}


def _resolvers(numbers: dict[str, str], *booleans: str) -> dict[str | None, list[Any]]:
    """By first character, as PyYAML keeps them."""
    spellings = sorted({form for word in booleans for form in (word, word.title(), word.upper())})
    table = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }
    kinds = [("bool", "|".join(spellings), {word[0] for word in spellings})]
    kinds += [(name, pattern, set("+-.0123456789")) for name, pattern in numbers.items()]
    for name, pattern, firsts in kinds:
        for first in firsts:
            table[first].append((_TAG + name, re.compile(rf"({pattern})\Z")))
    return table


class KubectlLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[Any] = _resolvers(_GO_NUMBERS, *_TRUE, *_FALSE)  # type: ignore[misc]
    bool_values: ClassVar[Any] = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)


class RuntimeLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[Any] = _resolvers(_NUMBERS, "true", "false")  # type: ignore[misc]


def _number_or_text(loader: KubectlLoader, node: yaml.ScalarNode) -> float | str:
    """To kubectl a number that overflows, such as the hex token 12e4567, is text."""
    number = loader.construct_yaml_float(node)
    return node.value if math.isinf(number) else number


def _integer(loader: KubectlLoader, node: yaml.ScalarNode) -> int:
    return loader.construct_yaml_int(yaml.ScalarNode(node.tag, node.value.lower()))


KubectlLoader.add_constructor(_TAG + "float", _number_or_text)
KubectlLoader.add_constructor(_TAG + "int", _integer)


class KubectlDumper(yaml.CSafeDumper):
    """Quotes text that kubectl, or a reader like PyYAML, would take for something else."""

    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        first: resolvers + yaml.CSafeDumper.yaml_implicit_resolvers[first]
        for first, resolvers in KubectlLoader.yaml_implicit_resolvers.items()
    }
