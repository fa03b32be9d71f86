"""Every key of the config. The JSON Schema for editors is generated from these models."""

import json
import posixpath
import re
import shlex
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic_core import PydanticCustomError

from perfgate.config.places import BASELINES_FOLDER
from perfgate.errors import suggest
from perfgate.runtimes import RUNTIMES, runtime_for
from perfgate.runtimes.onnxruntime import CPU
from perfgate.runtimes.runtime import Runtime
from perfgate.units import parse_percent, parse_size, parse_time


def _text(example: str, pattern: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "pattern": pattern, "examples": [example]})


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _shape_pattern(text: str) -> str:
    compact = "".join(text.split())
    if not re.fullmatch(r"[\w*]*\[((\d+|\*)(,(\d+|\*))*)?\]", compact):
        raise ValueError(f"'{text}' is not a shape. Write it like \"float[1,64,*,*]\"")
    return compact


def _folder_inside(path: str) -> str:
    if PureWindowsPath(path).anchor or path.split("/")[0] in (".", "..", ".git"):
        raise ValueError(f"'{path}' is not a folder inside the repository. Write it like baselines/speech")
    return path


Percent = Annotated[float, BeforeValidator(parse_percent), _text("5%", r"^\+?[\d.]+\s*%$")]
Time = Annotated[float, BeforeValidator(parse_time), _text("12ms", r"^\+?[\d.]+\s*\D+$")]
Size = Annotated[float, BeforeValidator(parse_size), _text("600MB", r"^\+?[\d.]+\s*\D+$")]
RepoPath = Annotated[str, Field(min_length=1), AfterValidator(lambda p: posixpath.normpath(p.replace("\\", "/")))]
RepoPaths = Annotated[list[RepoPath], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Word = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Count = Annotated[int, Field(ge=0)]
if TYPE_CHECKING:
    RuntimeName = str
else:
    RuntimeName = Literal[tuple(RUNTIMES)]


class Section(BaseModel):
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
        for key in data:
            if key not in cls.model_fields and not cls.is_free_key(key):
                text = f"unknown key '{key}'. {suggest(key, cls.model_fields)}"
                raise PydanticCustomError("unknown_key", "{text}", {"text": text, "key": key})
        return {key: value for key, value in data.items() if value is not None}


class TimeBudget(Section):
    max_regression: Percent | None = None
    """How much worse than the base the head may be."""
    max_drift: Percent | None = None
    """How much worse than the last approved state the head may be."""
    max: Time | None = None
    """An absolute limit."""


class MemoryBudget(TimeBudget):
    max: Size | None = None
    """An absolute limit on peak resident memory."""


class OpBudget(Section):
    op: str | None = None
    """An operator type. * matches anything."""
    shape: Annotated[str, AfterValidator(_shape_pattern)] | None = None
    """Matches any input or output, as in "float[1,64,*,*]"."""
    provider: str | None = None
    kind: Literal["op", "kernel", "api"] = "op"
    each: Literal["op", "shape"] | None = None
    """Judge every operator, or every operator and shape, alone. By default matches are summed."""
    max_regression: Percent | None = None
    max: Time | None = None
    """Self time in one run."""
    max_count: Count | None = None
    """Calls in one run."""
    max_share: Percent | None = None
    """Share of the run's time."""
    max_wait_share: Percent | None = None
    """Share of the operator's time that is spent waiting for the thread pool."""
    min_added: Time = Field(default_factory=lambda: 5.0)
    """max_regression ignores a gain below this, a call. 5us by default."""
    min_share: Percent = Field(default_factory=lambda: 0.01)
    """max_regression ignores a group below this share of the run. 1% by default."""

    @model_validator(mode="after")
    def _sets_a_limit(self) -> Self:
        if not any(key.startswith("max") for key in self.model_fields_set):
            raise ValueError("this budget sets no limit. Add one, such as max_regression: 10%")
        return self


class Budgets(Section):
    latency: TimeBudget = Field(default_factory=TimeBudget)
    """The median run. max_regression is 5% unless set, or 10% for `command` and `traces`."""
    mean: TimeBudget = Field(default_factory=TimeBudget)
    """The mean run, which sees a slowdown that hits only some runs."""
    p95: TimeBudget = Field(default_factory=TimeBudget)
    load_time: TimeBudget = Field(default_factory=TimeBudget)
    memory: MemoryBudget = Field(default_factory=MemoryBudget)
    ops: list[OpBudget] = []


class InputSpec(Section):
    range: tuple[float, float] | None = None
    """Seeded values from the first number up to, but not including, the second."""
    fill: bool | int | float | str | None = None
    """One value for every element, or the name of a dimension for its size."""
    values: Annotated[list[Any], Field(min_length=1)] | None = None
    """The elements, flat or nested. They are cast to the input's type."""
    file: RepoPath | None = None
    """A .npy file."""
    shape: list[Count | str] | None = None
    """Sizes, or names from `dims`."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.model_fields_set & {"range", "fill", "values", "file"}) > 1 or (self.file and self.shape):
            raise ValueError("give one of range, fill, values and file; a file brings its own shape")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("the range is empty: its end is not included. Use fill for one value")
        return self

    @property
    def sets_values(self) -> bool:
        return any(each is not None for each in (self.range, self.fill, self.values, self.file))


class RuntimeOptions(Section):
    """The runtime's settings. A key with a dot is an ONNX Runtime session config entry."""

    model_config = ConfigDict(extra="allow")

    graph_optimization: Literal["disable", "basic", "extended", "all"] | None = None
    execution_mode: Literal["sequential", "parallel"] | None = None
    execution_order: Literal["default", "priority_based", "memory_efficient"] | None = None
    inter_op_num_threads: Count | None = None
    enable_cpu_mem_arena: bool | None = None
    enable_mem_pattern: bool | None = None
    enable_mem_reuse: bool | None = None
    use_deterministic_compute: bool | None = None
    xnnpack: bool | None = None
    """LiteRT and TFLite: false runs the builtin kernels."""

    @classmethod
    def is_free_key(cls, key: str) -> bool:
        return "." in key


class CaseSettings(Section):
    options: RuntimeOptions = Field(default_factory=RuntimeOptions)
    threads: Annotated[int, Field(ge=0, le=1024)] = 1
    """0 leaves it to the runtime."""
    dims: dict[str, Count | Annotated[list[Count], Field(min_length=1)]] = {}
    """Sizes of open dimensions. Lists make one case for each combination."""
    inputs: dict[str, InputSpec] = {}
    sample: RepoPath | None = None
    """Real inputs: an .npz file with an array for each input's name, or an ONNX `test_data_set_0` folder."""
    items: Annotated[int, Field(gt=0)] | str | None = Field(default=None, union_mode="left_to_right")
    """How many things one run handles: a number, or the name of a dimension."""
    budgets: Budgets = Field(default_factory=Budgets)


class Settings(CaseSettings):
    model: RepoPath | None = None
    """An .onnx, .ort or .tflite file, from the repository root."""
    command: Annotated[list[Word], BeforeValidator(_words, json_schema_input_type=str | list[Word])] = []
    """A program that writes a trace to {trace}, or else to stdout."""
    traces: RepoPaths = []
    """Traces recorded elsewhere. Together they are one recording, from one job."""
    separate_jobs: bool = False
    """Whether each file of `traces` comes from a job of its own."""
    part: Annotated[int, Field(ge=1)] | None = None
    """Which report to read from a trace file that holds several."""
    machine: str | None = None
    """Where `traces` or `command` ran, in place of this host."""
    runtime: RuntimeName | None = None
    library: RepoPath | None = None
    """The TFLite C library, for `runtime: tflite`."""
    signature: str | None = None
    """Which signature of a .tflite model to run."""
    providers: Annotated[
        list[str | dict[str, dict[str, Word]]],
        BeforeValidator(_listed, json_schema_input_type=str | list[str | dict[str, dict[str, Word]]]),
    ] = [CPU]
    """Execution providers in order: a name, or a name with its options."""
    custom_ops: RepoPaths = []
    """Custom-op libraries for ONNX Runtime."""
    build: str | None = None
    """A shell command, run in each side's tree, for a model that is not committed."""
    sources: RepoPaths = []
    """What `build` or `command` depends on."""
    requirements: RepoPath | None = None
    """Where the sides differ in this file, each gets its own environment."""
    time_limit: Time = Field(default_factory=lambda: 60e6)
    """For each case. 60s by default."""
    timeout: Time | None = None
    """After how long a load, a run, a command or a build counts as hung."""
    noise: Percent = Field(default_factory=lambda: 0.15)
    """The standard deviation of the difference between two jobs. 15% by default."""
    cases: dict[str, CaseSettings] = {}
    """Named ways of running the benchmark. Each may change some of its settings."""


class Benchmark(Settings):
    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if len([source for source in (self.model, self.command, self.traces) if source]) != 1:
            raise ValueError("give exactly one of model, command and traces")
        if not self.model:
            return self
        runtime = self.model_runtime
        if runtime.needs_library and not self.library:
            raise ValueError(f"`runtime: {runtime.name}` needs `library:`, the path of its C library")
        if not runtime.has_providers and (self.providers != [CPU] or self.custom_ops):
            raise ValueError("providers and custom_ops are ONNX Runtime's. Remove them from this benchmark")
        return self

    @property
    def model_runtime(self) -> Runtime:
        runtime = RUNTIMES[self.runtime] if self.runtime else runtime_for(self.model or "")
        if runtime is None:
            raise ValueError(
                f"no runtime is known for '{self.model}'. Add `runtime:` with one of {', '.join(RUNTIMES)}"
            )
        return runtime

    @property
    def timeout_s(self) -> float:
        return (self.timeout or max(30e6, 5 * self.time_limit)) / 1e6

    @property
    def accelerators(self) -> list[str]:
        """The providers other than the CPU."""
        return [name for name, _ in self.provider_options if name != CPU]

    @property
    def provider_options(self) -> list[tuple[str, dict[str, str]]]:
        no_options: dict[str, str] = {}
        entries = ({entry: no_options} if isinstance(entry, str) else entry for entry in self.providers or [CPU])
        return [pair for entry in entries for pair in entry.items()]


class ConfigFile(Section):
    """perfgate's config. Top-level keys that start with `x-` or a dot are free, to hold YAML anchors."""

    model_config = ConfigDict(extra="allow", title="perfgate")

    false_alarm_rate: Percent = Field(default_factory=lambda: 0.01)
    """For the whole run. 1% by default."""
    baselines: Annotated[RepoPath, AfterValidator(_folder_inside)] = BASELINES_FOLDER
    """The folder of this config's baselines, from the repository root."""
    defaults: Settings = Field(default_factory=Settings)
    """Any benchmark key. Mappings merge."""
    benchmarks: Annotated[dict[str, Benchmark], Field(min_length=1)]

    @classmethod
    def is_free_key(cls, key: str) -> bool:
        return key.startswith(("x-", "."))


def json_schema() -> dict[str, Any]:
    schema = ConfigFile.model_json_schema()
    for section, free in ((schema, r"^(x-|\.)"), (schema["$defs"]["RuntimeOptions"], r"\.")):
        section.update(additionalProperties=False, patternProperties={free: {}})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def schema_text() -> str:
    return json.dumps(json_schema(), indent=1) + "\n"
