"""Folds the paths of repeated layers into one, as blocks.0.attn and blocks.1.attn into blocks.*.attn."""

import re
from collections.abc import Iterable

from more_itertools import longest_common_prefix

# An index, or a number that ends the name of a container. That of fc1 and fc2 tells two things apart.
LAYER_NUMBER = re.compile(r"((?<![^.])\d+(?![^.])|(?<!\d)\d+(?=\.))")


def family_of(module: str | None) -> str | None:
    return module and LAYER_NUMBER.sub("*", module)


def folded(modules: Iterable[str | None]) -> str | None:
    """Merges the paths of repeated layers into one pattern, with * for each number that differs."""
    split = [LAYER_NUMBER.split(module) for module in modules if module is not None]
    if not split:
        return None
    return "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in zip(*split, strict=False))


def common_parent(modules: Iterable[str | None]) -> str | None:
    known = [module.split(".") for module in modules if module is not None]
    return ".".join(longest_common_prefix(known)) if known else None
