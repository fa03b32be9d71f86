"""`server:` gives a command line that serves on a port. Its client is `request`, or a `python` function."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.config.serving import Request
from perfgate.environments.environment import SERVER_USAGE_VARIABLE
from perfgate.git.trees import Tree
from perfgate.kinds import python
from perfgate.kinds.command_line import find_program, words_for
from perfgate.kinds.kind import Installation, Kind
from perfgate.kinds.python.launch import python_spec, worker_variables
from perfgate.kinds.under_load import ClientDriver, load_launch
from perfgate.options import RunOptions
from perfgate.run.load import launch
from perfgate.run.load.sampler import LoadSampler
from perfgate.run.sampler import Sampler
from perfgate.run.side import RefusedError, Side, WorkerLaunch
from perfgate.runtimes.runtime import Runtime
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import RequestSpec, Spec
from perfgate.workspace.inputs import Inputs

ACTIVITIES = {
    **dict.fromkeys(("start", "load"), "starting the client"),
    **dict.fromkeys(("run", "save_outputs"), "making the first request"),
}


class Server(Kind):
    measured_by = "a server's client"
    needs_only_the_job = True
    absence_errors = (RefusedError,)

    def inputs(self, benchmark: Benchmark) -> Inputs:
        return replace(python.KIND.inputs(benchmark), arguments=benchmark.server)

    def runtime(self, benchmark: Benchmark) -> Runtime | None:
        return python.PYTHON if benchmark.python else None

    def scripts(self, benchmark: Benchmark, tree: Tree) -> list[str]:
        """The server's own scripts are what is measured, so only a client's count."""
        return python.KIND.scripts(benchmark, tree) if benchmark.python else []

    def side(self, case: Case, installation: Installation) -> Side:
        benchmark, tree = case.benchmark, installation.tree
        env = installation.environment.variables(installation.view.variables)
        program, *arguments = words_for(benchmark.server, case, installation)
        threads = benchmark.threads if "threads" in benchmark.model_fields_set else None
        server = launch.Server(
            words=[find_program(program, tree.root, env), *arguments],
            env=env | worker_variables(threads or 0, installation.seed, tree),
            bytecode=python_spec(installation)["bytecode"],
            usage_variable=SERVER_USAGE_VARIABLE,
            ready=benchmark.ready,
            cores=threads,
        )
        if benchmark.python:
            one_thread = benchmark.model_copy(update={"threads": 1})
            alone = replace(case, benchmark=one_thread, load={}, shared_dims=frozenset(case.dims))
            side = python.KIND.side(alone, installation)
            under_load = load_launch(case, side.launched_as(WorkerLaunch), server=server)
            return replace(side, launch=under_load, fingerprint=None)
        spec = Spec(runtime="server", worker="load.http", extra="", model="", threads=1)
        spec["requests"] = [_spec_of(_sized(each, case.dims), tree) for each in benchmark.request]
        client = WorkerLaunch(spec=spec, cores=1, activities=ACTIVITIES)
        return installation.side(case, load_launch(case, client, server=server, is_perfgates=True), {})

    def sampler(self, options: RunOptions, scratch: Scratch) -> Sampler:
        return LoadSampler(ClientDriver(options, scratch))


def _sized(request: Request, dims: Mapping[str, int]) -> Request:
    """Fills in a case's sizes. In the body, text that is only a dimension's name becomes a number."""
    sizes = {f"{{{dim}}}": size for dim, size in dims.items()}

    def in_text(text: str) -> str:
        return reduce(lambda filled, name: filled.replace(name, str(sizes[name])), sizes, text)

    def in_json(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: in_json(each) for key, each in value.items()}
        if isinstance(value, str):
            return sizes.get(value, in_text(value))
        return list(map(in_json, value)) if isinstance(value, list) else value

    headers = {name: in_text(value) for name, value in request.headers.items()}
    return request.model_copy(update={"path": in_text(request.path), "headers": headers, "body": in_json(request.body)})


def _spec_of(request: Request, tree: Tree) -> RequestSpec:
    text, headers = None if request.body is None else json.dumps(request.body), dict(request.headers)
    if (text or request.file) and "content-type" not in map(str.lower, headers):
        is_json = text or str(request.file).endswith(".json")
        headers["Content-Type"] = "application/json" if is_json else "application/octet-stream"
    method = (request.method or ("POST" if text or request.file else "GET")).upper()
    file = str(tree.file(request.file)) if request.file else None
    return RequestSpec(method=method, path=request.path, headers=headers, text=text, file=file)


KIND = Server()
