"""The kinds of value that keys take, and what every section of the config has in common."""

import posixpath
import re
import shlex
from pathlib import PureWindowsPath
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic_core import PydanticCustomError

from perfgate.errors import suggest
from perfgate.units import parse_percent, parse_rate, parse_size, parse_time


def _text(example: str, pattern: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "pattern": pattern, "examples": [example]})


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def shape_pattern(text: str) -> str:
    compact = "".join(text.split())
    if not re.fullmatch(r"[\w*]*\[((\d+|\*)(,(\d+|\*))*)?\]", compact):
        raise ValueError(f"'{text}' is not a shape. Write it like \"float[1,64,*,*]\"")
    return compact


def folder_inside(path: str) -> str:
    if PureWindowsPath(path).anchor or path.split("/")[0] in (".", "..", ".git"):
        raise ValueError(f"'{path}' is not a folder inside the repository. Write it like baselines/speech")
    return path


Percent = Annotated[float, BeforeValidator(parse_percent), _text("5%", r"^\+?[\d.]+\s*%$")]
Time = Annotated[float, BeforeValidator(parse_time), _text("12ms", r"^\+?[\d.]+\s*\D+$")]
Size = Annotated[float, BeforeValidator(parse_size), _text("600MB", r"^\+?[\d.]+\s*\D+$")]
RepoPath = Annotated[str, Field(min_length=1), AfterValidator(lambda p: posixpath.normpath(p.replace("\\", "/")))]
RepoPaths = Annotated[list[RepoPath], BeforeValidator(listed, json_schema_input_type=str | list[str])]
Word = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Words = Annotated[list[Word], BeforeValidator(words, json_schema_input_type=str | list[Word])]
Count = Annotated[int, Field(ge=0)]
Rate = Annotated[float, BeforeValidator(parse_rate), _text("20/s", r"^[\d.]+\s*/\s*\w+$")]
Tolerance = Annotated[float, Field(ge=0), WithJsonSchema({"type": ["number", "string"]})]


class Section(BaseModel):
    """A mapping in the config. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @classmethod
    def is_free_key(cls, key: str) -> bool:
        return False

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known and not cls.is_free_key(key):
                text = f"unknown key '{key}'. {suggest(key, known)}"
                raise PydanticCustomError("unknown_key", "{text}", {"text": text, "key": key})
        return {key: value for key, value in data.items() if value is not None}
