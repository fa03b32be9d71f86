"""`command:` names a program that writes a trace, or results with names. Each named result is a case."""

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.git.trees import Tree
from perfgate.kinds.command.launch import CommandError, CommandLaunch, is_google_benchmark
from perfgate.kinds.command.sampler import CommandSampler
from perfgate.kinds.command_line import words_for
from perfgate.kinds.dependencies import models_among, scripts_among
from perfgate.kinds.kind import Installation, Kind
from perfgate.options import RunOptions
from perfgate.run.side import Side
from perfgate.system.scratch import Scratch
from perfgate.workspace.devices import SIDE_VARIABLE, Step
from perfgate.workspace.inputs import Inputs


class Command(Kind):
    absence_errors = (CommandError,)
    shares_a_device = True

    def inputs(self, benchmark: Benchmark) -> Inputs:
        return Inputs(benchmark, arguments=benchmark.command)

    def scripts(self, benchmark: Benchmark, tree: Tree) -> list[str]:
        return scripts_among(benchmark.command, tree)

    def side(self, case: Case, installation: Installation) -> Side:
        benchmark, view, name = case.benchmark, installation.view, {SIDE_VARIABLE: installation.name}
        steps = [installation.build] if installation.build else []
        if benchmark.deploy:
            variables = installation.environment.variables(view.variables, benchmark.deploy) | name
            (command,) = words_for([benchmark.deploy], case, installation)
            steps.append(Step("deploy", benchmark.deploy, view.tree, command, variables, benchmark.timeout_s))
        launch = CommandLaunch(
            words=words_for(benchmark.command, case, installation),
            as_written=" ".join(benchmark.command),
            part=benchmark.part,
            steps=steps,
            cool_down_s=(benchmark.cool_down or 0) / 1e6,
            models=models_among(benchmark.sources, view.tree),
        )
        return installation.side(case, launch, name)

    def sampler(self, options: RunOptions, scratch: Scratch) -> CommandSampler:
        return CommandSampler(options, scratch)

    def divides_among_shards(self, benchmark: Benchmark) -> bool:
        return is_google_benchmark(benchmark.command)


KIND = Command()
