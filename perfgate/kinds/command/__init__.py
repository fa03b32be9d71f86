"""`command:` names a program that writes a trace, or results with names. Each named result is a case."""

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.git.trees import Tree
from perfgate.kinds.command.launch import CommandLaunch, is_google_benchmark
from perfgate.kinds.command.sampler import CommandSampler
from perfgate.kinds.installation import Installation, models_among
from perfgate.kinds.kind import Kind
from perfgate.kinds.separation import check_usage
from perfgate.options import RunOptions
from perfgate.run.side import Side
from perfgate.system.scratch import Scratch
from perfgate.traces.selectors import Selector
from perfgate.workspace.devices import SIDE_VARIABLE
from perfgate.workspace.inputs import Inputs


class Command(Kind):
    probes_in_turn = True  # The sides may share a device.

    def inputs(self, benchmark: Benchmark) -> Inputs:
        return Inputs(benchmark, arguments=benchmark.command)

    def scripts(self, benchmark: Benchmark, tree: Tree) -> list[str]:
        return [word for word in benchmark.command if word.endswith((".py", ".sh")) and tree.find(word)]

    def side(self, case: Case, installation: Installation) -> Side:
        benchmark = case.benchmark
        words = installation.command_line(case)
        launch = CommandLaunch(
            words=words,
            as_written=" ".join(benchmark.command),
            part=benchmark.part,
            deploy=benchmark.deploy,
            cool_down_s=(benchmark.cool_down or 0) / 1e6,
            models=models_among(benchmark.sources, installation.tree),
            selectors=[Selector(*spec.model_dump().values()) for spec in benchmark.results],
        )
        return installation.side(case, launch, {SIDE_VARIABLE: installation.name}, turn=installation.turn(words[0]))

    def sampler(self, options: RunOptions, scratch: Scratch) -> CommandSampler:
        return CommandSampler(options, scratch, check_usage)

    def divides_among_shards(self, benchmark: Benchmark) -> bool:
        return is_google_benchmark(benchmark.command)


KIND = Command()
