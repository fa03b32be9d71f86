"""`server:` gives a command line that serves on a port. Its client is `request`, or a `python` function."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.config.serving import Request
from perfgate.git.trees import Tree
from perfgate.kinds import python
from perfgate.kinds.installation import Installation
from perfgate.kinds.kind import Kind
from perfgate.kinds.separation import check_usage
from perfgate.measures import COLD_START, LOAD_TIME
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.sampler import Sampler, Subject
from perfgate.run.session import Session
from perfgate.run.side import RefusedError, Server, Side, WorkerLaunch, own_case
from perfgate.run.workers import WorkerSampler
from perfgate.runtimes.runtime import Runtime
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import CaseSpec, RequestSpec, Spec
from perfgate.workspace.inputs import Inputs


class ServerKind(Kind):
    measured_by = "a server's client"
    reads_only_its_sources = True

    def inputs(self, benchmark: Benchmark) -> Inputs:
        return replace(python.KIND.inputs(benchmark), arguments=benchmark.server)

    def runtime(self, benchmark: Benchmark) -> Runtime | None:
        return python.PYTHON if benchmark.python else None

    def scripts(self, benchmark: Benchmark, tree: Tree) -> list[str]:
        """The server's own scripts are what is measured, so only a client's count."""
        return python.KIND.scripts(benchmark, tree) if benchmark.python else []

    def side(self, case: Case, installation: Installation) -> Side:
        benchmark = case.benchmark
        server = _server(case, installation)
        if benchmark.python:
            one_thread = benchmark.model_copy(update={"threads": 1})
            alone = replace(case, benchmark=one_thread, shared_dims=frozenset(case.dims))
            side = python.KIND.side(alone, installation)
            launch = replace(side.launched_as(WorkerLaunch), load=python.load_of(case), server=server)
            return replace(side, launch=launch, fingerprint=None)
        requests = [_spec_of(request, case.dims, installation.tree) for request in benchmark.request]
        launch = WorkerLaunch(
            spec=Spec(runtime="server", worker="load.http:HttpClient", extra="", model="", threads=1),
            entry=CaseSpec(requests=requests, timeout_s=benchmark.timeout_s),
            cores=1,
            noun="client",
            forks=installation.forks,
            load=python.load_of(case),
            server=server,
            is_perfgates=True,
        )
        return installation.side(case, launch, {})

    def sampler(self, options: RunOptions, scratch: Scratch) -> Sampler:
        return ServerSampler(options, scratch)


class ServerSampler(WorkerSampler):
    """Sends every side the head's requests if it takes them, so that a change to lighter ones hides nothing."""

    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        super().__init__(options, scratch, check_usage)
        self._send_their_own: set[tuple[Subject, Role]] = set()

    def cases(self, session: Session, subject: Subject) -> Mapping[Role, CaseSpec]:
        return {role: self._case(subject, role) for role in subject.sides}

    def _tries_other_inputs(self, subject: Subject, error: RefusedError) -> bool:
        if subject.taken or self._case(subject, error.role) == own_case(subject.sides[error.role]):
            return False
        self._send_their_own.add((subject, error.role))
        subject.warn(f"The {error.role} refused the head's requests, and was sent those of its own config.")
        return True

    def _case(self, subject: Subject, role: Role) -> CaseSpec:
        own = own_case(subject.sides[role])
        heads = own_case(subject.head).get("requests")
        takes_the_heads = "requests" in own and (subject, role) not in self._send_their_own
        return own | CaseSpec(requests=heads) if heads and takes_the_heads else own


def _server(case: Case, installation: Installation) -> Server:
    benchmark = case.benchmark
    threads = benchmark.threads if "threads" in benchmark.model_fields_set else None
    env = installation.runs_in.variables(installation.view.variables) | python.worker_variables(
        threads or 0, installation
    )
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    if LOAD_TIME in case.measures or COLD_START in case.measures:
        # Otherwise only the head might find bytecode, and start sooner. The probe fills this folder.
        env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": python.python_spec(installation)["bytecode"]}
    return Server(words=installation.command_line(case), env=env, ready=benchmark.ready, cores=threads)


def _spec_of(request: Request, dims: Mapping[str, int], tree: Tree) -> RequestSpec:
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

    text = None if request.body is None else json.dumps(in_json(request.body))
    headers = {name: in_text(value) for name, value in request.headers.items()}
    if (text or request.file) and "content-type" not in map(str.lower, headers):
        is_json = text or str(request.file).endswith(".json")
        headers["Content-Type"] = "application/json" if is_json else "application/octet-stream"
    method = (request.method or ("POST" if text or request.file else "GET")).upper()
    file = str(tree.file(request.file)) if request.file else None
    return RequestSpec(method=method, path=in_text(request.path), headers=headers, text=text, file=file)


KIND = ServerKind()
