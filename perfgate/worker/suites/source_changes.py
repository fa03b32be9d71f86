"""Compares two versions of a Python file: which functions' bodies differ, and whether anything else does."""

from __future__ import annotations

import ast
from typing import Iterator, NamedTuple, Union

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]


class SourceChanges(NamedTuple):
    """What differs in one side's version. Comments and the positions of lines do not count."""

    is_in_module_code: bool  # Outside the bodies of functions, as in a constant, a default, a decorator or a class.
    functions: tuple[tuple[str, int, int], ...] = ()  # The name, first line and last line of each changed one.


def compare_sources(own: bytes, other: bytes) -> SourceChanges:
    if own == other:
        return SourceChanges(False)
    try:
        trees = ast.parse(own), ast.parse(other)
        functions, others = (list(_outermost_functions(tree)) for tree in trees)
        changed = tuple(
            (mine.name, min(each.lineno for each in (mine, *mine.decorator_list)), mine.end_lineno or mine.lineno)
            for mine, theirs in zip(functions, others)
            if ast.dump(mine) != ast.dump(theirs)
        )
        for function in (*functions, *others):
            _drop_the_body(function)
        return SourceChanges(ast.dump(trees[0]) != ast.dump(trees[1]), changed)
    except (SyntaxError, ValueError, RecursionError):
        return SourceChanges(True)


def _outermost_functions(node: ast.AST) -> Iterator[Function]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _outermost_functions(child)


def _drop_the_body(function: Function) -> None:
    """Keeps only what other code can see without a call: the docstring, and whether it is a generator."""
    yields = any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in ast.walk(function))
    function.body = [ast.Expr(ast.Constant(repr((ast.get_docstring(function, clean=False), yields))))]
