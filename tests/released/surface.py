"""Lists the public surface, one fact a line. `python -m tests.released.surface` prints today's."""

import inspect
import re

import msgspec
from typer import Context
from typer.main import get_command

import perfgate
from perfgate.cli.main import app
from perfgate.config.schema import json_schema


def options():
    for name, command in get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for position, each in enumerate(arguments, 1):
            yield f"perfgate {name} argument {position} required={each.required} many={each.nargs == -1}"
        for each in (each for each in command.params if each not in arguments):
            kind = "flag" if each.is_flag else "repeatable" if each.multiple else "value"
            default = getattr(each.default, "value", each.default)
            yield from (f"perfgate {name} {flag} {kind} default={default}" for flag in each.opts + each.secondary_opts)
            usage, _ = each.get_help_record(Context(command))
            choices = re.findall(r"(\w+)(?=[|\]>])", usage) if "|" in usage else []
            yield from (f"perfgate {name} {each.opts[0]}={choice}" for choice in choices)


def config_keys():
    schema = json_schema()

    def walk(node, path):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].split("/")[-1]]
        yield from (f"config {path}={choice}" for choice in node.get("enum", ()))
        for key, inner in node.get("properties", {}).items():
            yield f"config {path}.{key}"
            yield from walk(inner, f"{path}.{key}")
        for inner in node.get("anyOf", ()):
            yield from walk(inner, path)
        for inner in (node.get("items"), node.get("additionalProperties")):
            if isinstance(inner, dict):
                yield from walk(inner, f"{path}.*")

    return walk(schema, "")


def python_api():
    def fields(kind, path):
        if isinstance(kind, msgspec.inspect.StructType):
            properties = inspect.getmembers(kind.cls, lambda member: isinstance(member, property))
            yield from (f"python {path}.{name}" for name, _ in properties)
            for field in kind.fields:
                yield f"python {path}.{field.name}"
                yield from fields(field.type, f"{path}.{field.name}")
        for inner in (*getattr(kind, "types", ()), getattr(kind, "item_type", None), getattr(kind, "value_type", None)):
            if inner:
                yield from fields(inner, path)

    for name in perfgate.__all__:
        value = getattr(perfgate, name)
        yield f"python {name}"
        if inspect.isfunction(value):
            for position, each in enumerate(inspect.signature(value).parameters.values(), 1):
                place = "keyword" if each.kind is each.KEYWORD_ONLY else position
                default = "required" if each.default is each.empty else f"default={each.default!r}"
                yield f"python {name}({each.name}) {place} {default}"
        elif issubclass(value, msgspec.Struct):
            yield from fields(msgspec.inspect.type_info(value), name)


def surface():
    return sorted({*options(), *config_keys(), *python_api()})


if __name__ == "__main__":
    print("\n".join(surface()))
