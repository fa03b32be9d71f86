"""`asv:` names an asv.conf.json, or asv's folder of benchmarks. Each combination of parameters is a case."""

import posixpath

import json5

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.kinds.installation import Installation
from perfgate.kinds.suite import SuiteKind

CONFIG_NAMES = ("asv.conf.json", "asv.conf.jsonc")


class Asv(SuiteKind):
    worker = "asv_suite:AsvSuite"
    measured_by = "asv"

    def words(self, case: Case, installation: Installation) -> list[str]:
        return _read_config(installation.view.own_path(case.benchmark.asv or ""), installation.tree)


def _read_config(path: str, tree: Tree) -> list[str]:
    """Gives the project, the config's folder and that of the benchmarks. Without a config, `path` is the last."""
    folder = path
    settings = {}
    if config := next(filter(tree.find, (path, *(f"{path}/{name}" for name in CONFIG_NAMES))), None):
        try:
            settings = json5.loads(tree.file(config).read_bytes(), encoding="utf-8-sig")
            folder = posixpath.join(posixpath.dirname(config), settings.get("benchmark_dir", "benchmarks"))
        except (ValueError, TypeError, AttributeError) as error:
            raise PerfgateError(f"{config} is not asv's JSON in UTF-8 ({error}). Correct it") from error
    if not (tree.root / folder).is_dir():
        raise PerfgateError(f"there is no folder {folder}. Under `asv`, name asv.conf.json or its folder of benchmarks")
    return [str(settings.get("project", "")), posixpath.dirname(config or folder), posixpath.normpath(folder)]


KIND = Asv()
