"""Finds which version of a runtime a project's files ask for."""

import json
import re

USUAL_PLACES = re.compile(
    r"(requirements/[^/]+|[^/]*(requirements|constraints)[^/]*)\.(txt|in)"
    r"|pyproject\.toml|setup\.(cfg|py)|environment\.ya?ml|(uv|poetry|pdm)\.lock|Pipfile(\.lock)?"
)
PACKAGES = {"onnxruntime": r"onnxruntime(?:[-_][a-z]+)?", "litert": r"ai[-_]edge[-_]litert"}
SPECIFIER = r"(?:[<>~!=]=?=?|\^)\s*\d[\w.*+]*"
FORMS = (
    r'^name = "({name})"\s+version = "([^"]+)"',  # Lock files.
    r'"({name})":\s*\{{[^}}]*?"version":\s*"([^"]+)"',  # Pipfile.lock.
    r"""^\s*({name})\s*=\s*(?:\{{[^}}\n]*?version\s*=\s*)?["']([^"']+)["']""",  # Poetry and Pipfile.
    rf"(?<![\w-])({{name}})(?:\[[^\]]*\])?\s*\(?({SPECIFIER}(?:\s*,\s*{SPECIFIER})*|@\s*[^\s\"']+)",
)


def runtime_pins(content: bytes | None, runtime: str) -> list[str]:
    """As requirements, such as `onnxruntime==1.20.1`. A lock file's exact version wins over its ranges."""
    if content is None or runtime not in PACKAGES:
        return []
    text = re.sub(r"(^|\s)#.*", "", as_text(content), flags=re.MULTILINE)
    for form in FORMS:
        found = re.findall(form.format(name=PACKAGES[runtime]), text, re.MULTILINE | re.IGNORECASE)
        if found:
            return sorted({name.lower().replace("_", "-") + _specifier(version) for name, version in found})
    return []


def as_text(content: bytes) -> str:
    # `pip freeze >` in PowerShell writes UTF-16.
    return content.decode(json.detect_encoding(content), "replace").replace("\r\n", "\n")


def _specifier(version: str) -> str:
    compact = "".join(version.split())
    return "" if compact == "*" else re.sub(r"^=?(?=\d)", "==", compact).replace("^", ">=")
