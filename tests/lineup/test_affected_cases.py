"""Mutates a library, and checks which cases of its suite are taken to be affected. None is timed."""

import shutil
from unittest.mock import patch

import pytest

from perfgate.lineup.choose import Chooser
from perfgate.lineup.discovery import discover_suite
from perfgate.lineup.reference import Reference
from perfgate.options import RunOptions
from perfgate.project import open_project
from perfgate.run import workers
from tests.live import quickly
from tests.suites import edit, pytest_suite

pytestmark = pytest.mark.posix
LIBRARY = """
import functools, inspect, os, pathlib, subprocess, sys, threading

SIZE = 10
HANDLERS = {}
seen = []


def work(n):
    return sum(range(n))


def plain():
    return work(11)  # plain


def with_default(n=12):
    return work(n)


def twice(function):
    def wrapper():
        return function() + work(13)

    return wrapper


@twice
def decorated():
    return work(14)


def register(function):
    HANDLERS[function.__name__] = function
    return function


@register
def handler():
    return work(15)


class Parent:
    def run(self):
        return work(16)


class Child(Parent):
    pass


@functools.cache
def setting():
    return 17


def patch():
    Parent.size = 18


def compiled():
    return work(19)


def flush():
    return work(20)


def buffered():
    seen.append(1)
    if len(seen) % 5000 == 0:
        flush()


def late():
    return work(23)


STEPS = [with_default] * 5 + [late]


def lazy():
    import extra

    return work(extra.SIZE)


def save(path):
    path.write_text("21")


def unused():
    return 22
"""
TESTS = """
import inspect, itertools, os, pathlib, subprocess, sys, tempfile, threading
import pytest
import lib

SHARED = pathlib.Path(tempfile.gettempdir(), "saved")


@pytest.fixture(scope="session")
def patched():
    lib.patch()


def test_plain(benchmark): benchmark(lib.plain)
def test_default(benchmark): benchmark(lib.with_default)
def test_decorated(benchmark): benchmark(lib.decorated)
def test_registry(benchmark): benchmark(lib.HANDLERS["handler"])
def test_subclass(benchmark): benchmark(lib.Child().run)
def test_cached_1(benchmark): benchmark(lib.work, getattr(lib, "setting")())
def test_cached_2(benchmark): benchmark(lib.work, getattr(lib, "setting")())
def test_patched_1(benchmark, patched): benchmark(lib.work, lib.Parent.size)
def test_patched_2(benchmark, patched): benchmark(lib.work, lib.Parent.size)
def test_compiled(benchmark): benchmark(len, getattr(lib, "compiled").__code__.co_consts)
def test_rare(benchmark): benchmark(lib.buffered)
def test_cycle(benchmark):
    steps = itertools.cycle(lib.STEPS)
    benchmark(lambda: next(steps)())
def test_listing(benchmark): benchmark(os.listdir, "pages")
def test_lazy(benchmark): benchmark(lib.lazy)
def test_prompt(benchmark): benchmark(len, pathlib.Path("prompt.md").read_text())
def test_saved_1(benchmark): benchmark(getattr(lib, "save"), SHARED)
def test_saved_2(benchmark): benchmark(lib.work, int(SHARED.read_text()))
"""
ELSEWHERE = """
def test_child(benchmark): benchmark(subprocess.run, ["true"])
def test_thread(benchmark): benchmark(lambda: threading.Thread(target=len, args=[()]).start())
def test_last(benchmark): benchmark(lib.plain)
"""
ALL = "all"
HARMLESS = [
    ("lib.py", "  # plain", "\n    # moved\n"),
    ("lib.py", "return 22", "return 99"),
    ("README.md", "old", "new"),
]
MUTANTS = {
    "body": ("lib.py", "work(11)", "work(99)", "plain"),
    "wrapper": ("lib.py", "work(13)", "work(99)", ALL),
    "decorated": ("lib.py", "work(14)", "work(99)", "decorated"),
    "registered": ("lib.py", "work(15)", "work(99)", "registry"),
    "inherited": ("lib.py", "work(16)", "work(99)", "subclass"),
    "cached result": ("lib.py", "return 17", "return 99", "cached_1 cached_2"),
    "patch in a shared fixture": ("lib.py", "size = 18", "size = 99", "patched_1 patched_2"),
    "never called but compiled": ("lib.py", "work(19)", "work(99)", "compiled"),
    "rarely called": ("lib.py", "work(20)", "work(99)", "rare"),
    "called later, through a table": ("lib.py", "work(23)", "work(99)", "cycle"),
    "lazy import": ("extra.py", "5", "99", "lazy"),
    "prompt": ("prompt.md", "old", "longer", "prompt"),
    "file left by another case": ("lib.py", '"21"', '"99"', "saved_1 saved_2"),
    "test's body": ("bench/test_ops.py", "benchmark(lib.plain)", "benchmark(lib.with_default)", "plain"),
    "constant": ("lib.py", "SIZE = 10", "SIZE = 99", ALL),
    "default": ("lib.py", "n=12", "n=99", ALL),
    "decorator": ("lib.py", "def compiled", "@twice\ndef compiled", ALL),
    "override": ("lib.py", "    pass", "    run = unused_name = lambda self: work(99)", ALL),
    "registration": ("lib.py", "= function\n", "= twice(function)\n", ALL),
    "monkey patch": ("bench/conftest.py", "import lib", "import lib\nlib.work = lambda n: n", ALL),
    "data": ("weights.bin", "old", "new", ALL),
    "setting": ("perfgate.yaml", "pytest: bench", "pytest: bench, threads: 2", ALL),
}


def suite(live, tests=TESTS, settings=""):
    pytest_suite(live, tests, settings).write("lib.py", LIBRARY).write("extra.py", "SIZE = 5")
    live.write("bench/conftest.py", "import lib").write("pytest.ini", "[pytest]\naddopts = -p no:cacheprovider")
    live.write("pages/a.md", "")
    return live.write("README.md", "old").write("prompt.md", "old").write("weights.bin", "old")


def affected(repo, timing_s=0, **options):
    with (
        quickly(),
        patch.object(workers, "TIMING_S", timing_s),
        open_project(RunOptions(cwd=repo.root, **options)) as project,
    ):
        chooser = Chooser(project, Reference(project, repo.git("rev-parse", "main")))
        tried = discover_suite(chooser, project.config.cases[0], (1, 1)).tried
    assert not any(each.head_fault or each.base_fault for each in tried.values()), tried
    names = [name.partition("::test_")[2][:-1] for name, each in tried.items() if each.is_affected]
    return ALL if len(names) == len(tried) else " ".join(names)


LOCAL = [name for name, mutant in MUTANTS.items() if mutant[-1] != ALL]


@pytest.mark.parametrize("names", [LOCAL[:6], LOCAL[6:]])
def test_mutants_affect_the_cases_that_use_them_and_no_others(live, names):
    """No case uses two mutants of one half, and the other half shows that it is not affected without its own."""
    suite(live).branch()
    for change in (*HARMLESS, *(MUTANTS[name][:-1] for name in names)):
        edit(live, *change)
    assert sorted(affected(live).split()) == sorted(case for name in names for case in MUTANTS[name][-1].split())


@pytest.mark.parametrize("name", [name for name in MUTANTS if name not in LOCAL])
def test_a_mutant_that_any_case_may_use_affects_all(live, name):
    assert affected(edit(suite(live).branch(), *MUTANTS[name][:-1])) == ALL


def test_a_new_document_affects_the_case_that_lists_its_folder(live):
    suite(live).branch().write("pages/b.md", "").commit()
    assert affected(live) == "listing"


def test_a_module_that_is_read_as_data_or_reached_through_a_link_is_seen(live):
    tests = "import pkgutil\ndef test_data(benchmark): benchmark(pkgutil.get_data, 'lib', 'a.py')\n"
    pytest_suite(live, f"{tests}def test_other(benchmark): benchmark(abs, 1)").write("a.py", "").write("b.py", "")
    (link := live.root / "link.py").symlink_to("a.py")
    assert affected(live.branch().write("a.py", "A = 1")) == "data"
    link.unlink()
    link.symlink_to("b.py")
    assert affected(live) == ALL


def test_a_case_is_tried_for_as_long_as_it_would_be_timed(live):
    pytest_suite(live, "import lib\ndef test_a(benchmark): benchmark(lambda: lib.buffered())")
    live.write("lib.py", LIBRARY).branch()
    assert affected(edit(live, "lib.py", "range(n)", "range(n + 1)"), timing_s=10) == ALL


def test_a_case_is_watched_past_the_calls_that_it_asks_for_without_its_noticing(live):
    tests = """
        import itertools, lib, pytest, tempfile

        def test_late(benchmark):
            steps = itertools.cycle(lib.STEPS)
            benchmark.pedantic(lambda: next(steps)(), rounds=2)

        def test_counted(benchmark):
            benchmark.pedantic(lib.seen.append, args=[1], rounds=2)
            assert len(lib.seen) == 2

        @pytest.fixture(scope="module")
        def log():
            return tempfile.TemporaryFile(buffering=0)

        def test_logged(benchmark, log):
            benchmark.pedantic(log.write, args=[b"."], rounds=2)
            assert log.tell() == 2
    """
    pytest_suite(live, tests).write("lib.py", LIBRARY).branch()
    assert affected(edit(live, "lib.py", "work(23)", "work(99)")) == "late"


def test_work_in_other_processes_and_threads_is_always_measured(live):
    assert affected(suite(live, TESTS + ELSEWHERE).branch()) == "child thread"
    assert affected(live, always_measure=True) == ALL


def test_any_change_counts_under_a_build_whose_products_are_not_known(live):
    assert affected(edit(suite(live, settings="build: 'true'").branch(), "lib.py", "return 22", "return 99")) == ALL


SETUP = """
import pathlib, re
from setuptools import Extension, setup

size = re.search(r"return (\\d+)", pathlib.Path("pack/sizes.py").read_text())[1]
setup(name="pack", packages=["pack"], ext_modules=[Extension("pack.c", ["c.c"], define_macros=[("SIZE", size)])])
"""
EXTENSION = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "c"};
PyMODINIT_FUNC PyInit_c(void) {
  PyObject *m = PyModule_Create(&module);
  PyModule_AddIntConstant(m, "n", SIZE);
  return m;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_an_installed_package_is_traced_if_its_machine_code_is_the_same(live):
    tests = "import pack.c\ndef test_a(benchmark): benchmark(pack.a)\ndef test_c(benchmark): benchmark(abs, pack.c.n)"
    pytest_suite(live, tests, "build: uv pip install --no-deps --no-build-isolation --no-cache .")
    live.write("pack/__init__.py", "def a():\n    return 1").write("pack/sizes.py", "def size():\n    return 1")
    live.write("setup.py", SETUP).write("c.c", EXTENSION).write(".gitignore", "build\n*.egg-info").branch()
    assert affected(edit(live, "pack/__init__.py", "1", "2")) == "a"
    assert affected(edit(live, "pack/sizes.py", "1", "2")) == ALL
