"""Every key of the config. The JSON Schema for editors is generated from these models."""

import json
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from perfgate.config.budgets import Budgets
from perfgate.config.kinds import KEYS_OF_EVERY_KIND, KINDS, KindKeys, KindRow
from perfgate.config.places import BASELINES_FOLDER
from perfgate.config.results import Results, Units
from perfgate.config.serving import Load, Requests, UrlPath
from perfgate.config.values import Count, Percent, RepoPath, RepoPaths, Section, Time, Word, folder_inside, listed
from perfgate.runtimes import RUNTIMES, runtime_for
from perfgate.runtimes.onnxruntime import CPU, ONNXRUNTIME, usual_plugins
from perfgate.runtimes.runtime import Runtime

if TYPE_CHECKING:
    RuntimeName = str
else:
    RuntimeName = Literal[tuple(RUNTIMES)]

OPENVINO_PROPERTY = r"[A-Z][A-Z\d_]+"
Providers = list[str | dict[str, dict[str, Word]]]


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
            raise ValueError("give one of range, fill, values and file; `file` cannot have a `shape`")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("the range is empty: its end is not included. Use fill for one value")
        return self

    @property
    def sets_values(self) -> bool:
        return any(each is not None for each in (self.range, self.fill, self.values, self.file))


class RuntimeOptions(Section):
    """The runtime's settings. One with a dot is ONNX Runtime's session config entry, and one in capitals OpenVINO's."""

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
    device: str | None = None
    """OpenVINO: the device to compile for. CPU by default."""

    @classmethod
    def is_free_key(cls, key: str) -> bool:
        return "." in key or bool(re.fullmatch(OPENVINO_PROPERTY, key))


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
    request: Requests = []
    """What to send to the `server`. Those of a list are sent in turn."""
    load: Load | None = None
    """How many requests to make at once, or how often."""
    budgets: Budgets = Field(default_factory=Budgets)


class Settings(KindKeys, CaseSettings):
    ready: UrlPath | None = None
    """A path that succeeds once the `server` is ready."""
    results: Results = []
    """How to find the results in what a `command` prints."""
    units: Units = {}
    """Which way is better for each unit that perfgate does not know, or `ignore` to leave its results out."""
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
    providers: Annotated[Providers, BeforeValidator(listed, json_schema_input_type=str | Providers)] = [CPU]
    """Execution providers in order: a name, or a name with its options."""
    plugins: RepoPaths = []
    """Plugin providers to register: a module, or a library's path. One with the usual name needs no entry."""
    custom_ops: RepoPaths = []
    """Custom-op libraries for ONNX Runtime."""
    build: str | None = None
    """A shell command, run in each side's tree, for a model that is not committed."""
    deploy: str | None = None
    """A shell command that puts a side's files on the device, after its build. {side} is that side's name."""
    cool_down: Time | None = None
    """How long to wait before each run of `command`."""
    sources: RepoPaths = []
    """What `build`, `python`, `command` or `traces` depends on."""
    requirements: RepoPath | None = None
    """A requirements, project or lock file. Each side gets the packages that its own version lists."""
    extras: Annotated[list[str], BeforeValidator(listed, json_schema_input_type=str | list[str])] = []
    """The extras and groups of `requirements` to install, even if the job lacks them."""
    time_limit: Time = Field(default_factory=lambda: 60e6)
    """For each case, or for the whole of a suite. 60s by default, and for a suite at least 3s for each case."""
    timeout: Time | None = None
    """After how long a load, a run, a command or a build counts as hung."""
    noise: Percent = Field(default_factory=lambda: 0.15)
    """The standard deviation of the difference between two jobs. 15% by default."""
    cases: dict[str, CaseSettings] = {}
    """Named ways of running the benchmark, or patterns of a suite's cases. Each may change some settings."""


class Benchmark(Settings):
    """One entry under `benchmarks`, with `defaults` merged in."""

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if len(self._kinds()) != 1:
            *others, last = KINDS
            raise ValueError(f"give exactly one of {', '.join(others)} and {last}")
        has_requests = self.request or (self.cases and all(each.request for each in self.cases.values()))
        if self.server and bool(has_requests) == bool(self.python):
            raise ValueError("a server needs one client. Give `request`, or `python` for a function that calls it")
        if not self.model:
            return self
        runtime = self.model_runtime
        if runtime.needs_library and not self.library:
            raise ValueError(f"`runtime: {runtime.name}` needs `library:`, the path of its C library")
        if not runtime.has_providers and (self.providers != [CPU] or self.custom_ops or self.plugins):
            raise ValueError("plugins, providers and custom_ops apply only to ONNX Runtime. Remove them here")
        return self

    def _kinds(self) -> list[str]:
        given = [key for key in KINDS if getattr(self, key)]
        return [key for key in given if not any(key in KINDS[other].keys.split() for other in given)]

    @property
    def kind(self) -> str:
        """The key that says what to run."""
        return self._kinds()[0]

    @property
    def applied_load(self) -> Load | None:
        """The load that it runs under, if any. A server has one client by default."""
        return (self.load or (Load(clients=1) if self.server else None)) if self.takes("load") else None

    @property
    def row(self) -> KindRow:
        return KINDS[self.kind]

    @property
    def subject(self) -> tuple[str, object]:
        """What it runs or reads."""
        return self.kind, getattr(self, self.kind)

    def takes(self, key: str) -> bool:
        """Whether a key applies to this kind of benchmark."""
        return key in (self.kind, *KEYS_OF_EVERY_KIND, *KINDS[self.kind].keys.split())

    @property
    def model_runtime(self) -> Runtime:
        runtime = RUNTIMES[self.runtime] if self.runtime else runtime_for(self.model or "")
        if runtime is None:
            fix = f"Add `runtime:` with one of {', '.join(RUNTIMES)}"
            raise ValueError(f"no runtime is known for '{self.model}'. {fix}")
        return runtime.with_plugins(self.plugin_modules) if runtime.has_providers else runtime

    @property
    def plugin_libraries(self) -> list[str]:
        return [each for each in self.plugins if re.search(r"/|\.(so[.\d]*|dll|dylib)$", each)]

    @property
    def plugin_modules(self) -> list[str]:
        """The modules that `plugins` names, and those that a plugin for one of its providers would have."""
        usual = (module for name, _ in self.provider_options for module in usual_plugins(name))
        return [*(each for each in self.plugins if each not in self.plugin_libraries), *usual]

    @property
    def timeout_s(self) -> float:
        return (self.timeout or max(30e6, 5 * self.time_limit)) / 1e6

    @property
    def devices(self) -> list[str]:
        """What it runs on apart from the CPU. Recordings name the first, so `providers` counts for any kind."""
        return (self.model_runtime if self.model else ONNXRUNTIME).devices(self.provider_options, self.options.device)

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
    baselines: Annotated[RepoPath, AfterValidator(folder_inside)] = BASELINES_FOLDER
    """The folder of this config's baselines, from the repository root."""
    shared_caches: RepoPaths = []
    """Caches of downloads that all sides share: names in the user's cache folder, or paths."""
    defaults: Settings = Field(default_factory=Settings)
    """Any benchmark key. Mappings merge."""
    benchmarks: Annotated[dict[str, Benchmark], Field(min_length=1)]

    @classmethod
    def is_free_key(cls, key: str) -> bool:
        return key.startswith(("x-", "."))


def json_schema() -> dict[str, Any]:
    schema = ConfigFile.model_json_schema()
    for section, free in ((schema, r"^(x-|\.)"), (schema["$defs"]["RuntimeOptions"], rf"\.|^{OPENVINO_PROPERTY}$")):
        section.update(additionalProperties=False, patternProperties={free: {}})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def schema_text() -> str:
    return json.dumps(json_schema(), indent=1) + "\n"
