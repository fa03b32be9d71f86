"""YAML to plain data that remembers its lines.

Scalars stay text, for the schema to type. So a benchmark can be called `on` or `1.0`, and an
argument `010` reaches its command unchanged. Only a request's `json` has no schema, and is typed as JSON would be.
"""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import yaml

from perfgate.text import conflict_line, line_at

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000
MAX_DEPTH = 32
JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9]\d{0,99})(\.\d+)?(e[+-]?\d\d?)?", re.ASCII | re.IGNORECASE)


class DocumentError(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


class Mapping(dict[str, Any]):
    def __init__(self) -> None:
        self.lines: dict[str, int] = {}
        self.blank: set[str] = set()  # Keys with nothing after the colon, as opposed to `null`.

    def over(self, defaults: "Mapping", deep: bool) -> "Mapping":
        """This mapping, with what it leaves out taken from `defaults`."""
        merged = Mapping()
        merged.update(defaults | self)
        merged.lines = defaults.lines | self.lines
        merged.blank = self.blank | defaults.blank.difference(self)
        for key, value in self.items():
            if deep and isinstance(value, Mapping) and isinstance(defaults.get(key), Mapping):
                merged[key] = value.over(defaults[key], deep)
        return merged


class Items(list[Any]):
    def __init__(self) -> None:
        self.lines: dict[int, int] = {}


def line_of(data: Any, path: Sequence[str | int], line: int = 1) -> int:
    """The line of the deepest part of `path` that is written down, or else `line`."""
    for step in path:
        if step in getattr(data, "lines", ()):
            line, data = data.lines[step], data[step]
    return line


def parse(content: bytes) -> Any:
    if len(content) > MAX_BYTES:
        raise DocumentError(1, f"the file is over the limit of {MAX_BYTES >> 20} MiB. Split it")
    if line := conflict_line(content):
        raise DocumentError(line, "this is a merge-conflict marker. Finish the merge")
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        if (pasted := content.find("\u00a0".encode())) >= 0:
            raise DocumentError(line_at(content, pasted), "this holds a no-break space. Use plain spaces") from error
        raise DocumentError((error.problem_mark.line if error.problem_mark else 0) + 1, _explain(error)) from error
    except yaml.reader.ReaderError as error:
        line = line_at(content, error.position)
        raise DocumentError(line, f"this is not UTF-8 text ({error.reason}). Save the file as UTF-8") from error
    except RecursionError:
        raise DocumentError(1, f"it nests deeper than the limit of {MAX_DEPTH}. Flatten it") from None
    return _Builder().build(root, 0) if root else None


def _explain(error: yaml.MarkedYAMLError) -> str:
    if "'\\t'" in str(error.problem):
        return "YAML does not allow a tab here. Use spaces"
    if "alias" in str(error.context):
        return 'a value that starts with * needs quotes, as in op: "*"'
    hint = " Inside { } or [ ], quote a value that holds brackets or commas" if "flow" in str(error.context) else ""
    return f"this is not valid YAML: {', '.join(filter(None, (error.context, error.problem)))}.{hint}"


class _Builder:
    def __init__(self) -> None:
        self.values = 0

    def build(self, node: yaml.Node, depth: int, keys: tuple[str, ...] = ()) -> Any:
        self.values += 1
        line = node.start_mark.line + 1
        if self.values > MAX_VALUES:
            raise DocumentError(line, f"aliases expand past the limit of {MAX_VALUES:,} values. Use `defaults`")
        if depth > MAX_DEPTH:
            raise DocumentError(line, f"it nests deeper than the limit of {MAX_DEPTH}, or contains itself")
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth, keys)
        if isinstance(node, yaml.SequenceNode):
            items = Items()
            for index, item in enumerate(node.value):
                items.append(self.build(item, depth + 1, keys))
                items.lines[index] = item.start_mark.line + 1
            return items
        is_plain = isinstance(node, yaml.ScalarNode) and node.style is None
        if is_plain and ("request", "json") in pairwise(keys) and JSON_LITERAL.fullmatch(node.value):
            return json.loads(node.value.lower())
        return None if node.tag.endswith(":null") else node.value

    def mapping(self, node: yaml.MappingNode, depth: int, keys: tuple[str, ...]) -> Mapping:
        own, inherited = Mapping(), Mapping()
        previous: yaml.Node | None = None
        for key_node, value_node in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise DocumentError(line, 'a key must be plain text. Quote a value such as "{trace}"')
            value = self.build(value_node, depth + 1, keys if key_node.tag.endswith(":merge") else (*keys, key))
            if value is None and key[:1].isdigit() and previous and str(previous.value).isdigit():
                number = f"{previous.value},{key}"
                raise DocumentError(line, f"'{number}' has a decimal comma. Write {number.replace(',', '.')}")
            previous = value_node
            if key_node.tag.endswith(":merge"):
                for source in value if isinstance(value, Items) else [value]:
                    if not isinstance(source, Mapping):
                        raise DocumentError(line, "`<<` takes a mapping, as in `<<: *common`")
                    inherited = inherited.over(source, deep=False)
                continue
            if key in own:
                raise DocumentError(line, f"duplicate key '{key}', first on line {own.lines[key]}. Keep one")
            own[key], own.lines[key] = value, line
            if value is None and not value_node.value:
                own.blank.add(key)
        return own.over(inherited, deep=False)
