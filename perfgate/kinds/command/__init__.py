"""`command:` names a program that writes a trace, or results with names. Each named result is a case."""

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.git.trees import Tree
from perfgate.kinds.command.launch import CommandError, CommandLaunch, is_google_benchmark
from perfgate.kinds.command.sampler import CommandSampler
from perfgate.kinds.command_line import words_for
from perfgate.kinds.dependencies import scripts_among
from perfgate.kinds.kind import Installation, Kind
from perfgate.options import RunOptions
from perfgate.run.side import Side
from perfgate.system.scratch import Scratch
from perfgate.workspace.inputs import Inputs


class Command(Kind):
    absence_errors = (CommandError,)

    def inputs(self, benchmark: Benchmark) -> Inputs:
        return Inputs(benchmark, arguments=benchmark.command)

    def scripts(self, benchmark: Benchmark, tree: Tree) -> list[str]:
        return scripts_among(benchmark.command, tree)

    def side(self, case: Case, installation: Installation) -> Side:
        benchmark, words = case.benchmark, words_for(case.benchmark.command, case, installation.view)
        return installation.side(case, CommandLaunch(words, " ".join(benchmark.command), benchmark.part), {})

    def sampler(self, options: RunOptions, scratch: Scratch) -> CommandSampler:
        return CommandSampler(options, scratch)

    def divides_among_shards(self, benchmark: Benchmark) -> bool:
        return is_google_benchmark(benchmark.command)


KIND = Command()
