"""A change is divided into edits, and any subset of them makes a tree."""

import os

import pytest

from perfgate.cause.edits import Change
from perfgate.cause.hints import groups_in, moves_in
from perfgate.git.repository import Repository
from perfgate.git.trees import CommitTree, WorkingTree
from perfgate.system.scratch import Scratch

pytestmark = pytest.mark.posix
TEXT = "".join(f"line {number}\n" for number in range(1, 21))


@pytest.fixture
def change_of():
    with Scratch() as scratch:

        def change_of(repo):
            repository = Repository(repo.root)
            return Change(
                CommitTree(repository, repo.git("rev-parse", "main"), scratch), WorkingTree(repository, scratch)
            )

        yield change_of


def files_in(root):
    found = (each for each in root.rglob("*") if ".git" not in each.parts and (each.is_file() or each.is_symlink()))
    return {
        each.relative_to(root): each.readlink() if each.is_symlink() else (each.read_bytes(), os.access(each, os.X_OK))
        for each in found
    }


def test_all_edits_make_the_head_and_none_the_base(repo, change_of):
    repo.write("a ü.txt", TEXT).write("gone.txt", "x").write("old.py", TEXT.replace("line", "name")).write("run.sh", "")
    repo.write("w.bin", b"\0a").write("crlf.txt", b"a\r\nb\r\nc").write("kind/file", "1")
    repo.write("package/a.py", "").write("conf", "a file").write("unended.txt", "10").branch()
    base = files_in(repo.root)
    repo.write("a ü.txt", "first\n" + TEXT.replace("line 5\n", "").replace("line 9", "nine") + "last")
    repo.write("w.bin", b"\0b").write("crlf.txt", b"a\r\nb\r\nd\r\n").git(
        "rm", "-rq", "gone.txt", "kind", "package", "conf"
    )
    repo.write("conf/a", "in a folder").write("unended.txt", "10\n5\n")
    repo.git("mv", "old.py", "new.py")
    repo.write("new.py", TEXT.replace("line", "name").replace("name 7", "seven")).write("kind", "now a file")
    (repo.root / "run.sh").chmod(0o755)
    repo.git("add", "run.sh")
    (repo.root / "link").symlink_to("w.bin")
    change = change_of(repo)
    assert files_in(change.tree_with(change.edits).whole()) == files_in(repo.root)
    assert files_in(change.tree_with([]).whole()) == base
    hunks = [(each.name, each.line, each.end_line) for each in change.edits if each.kind == "hunk"]
    assert hunks == [
        *(("a ü.txt", n, n) for n in (1, 5, 9, 21)),
        ("crlf.txt", 3, 3),
        ("new.py", 7, 7),
        ("unended.txt", 2, 2),
    ]
    assert not (change.tree_with(change.edits).whole() / "package").exists()
    assert all(change.tree_with([each]).whole() for each in change.edits)
    (unmoved,) = [each for each in change.edits if each.name == "new.py" and each.kind == "hunk"]
    assert b"seven" in change.tree_with([unmoved]).read("old.py")


def test_each_pin_is_an_edit_and_a_rename_stays_with_its_calls(repo, change_of):
    repo.write("requirements.txt", "a==1\nb==1\n").write("lib.py", "def old_name():\n    pass\nSIZE = 1\n")
    repo.write("app.py", "import lib\nlib.old_name()\n").branch().write("requirements.txt", "a==2\nb==2\n")
    repo.write("lib.py", "def new_name():\n    pass\nSIZE = 2\n").write("app.py", "import lib\nlib.new_name()\n")
    change = change_of(repo)
    groups = [[f"{each.name}:{each.line}" for each in group] for group in groups_in(change, change.edits)]
    assert groups == [["app.py:2", "lib.py:1"], ["lib.py:3"], ["requirements.txt:1"], ["requirements.txt:2"]]


def test_the_two_ends_of_a_moved_line_are_paired(repo, change_of):
    repo.write("lib.py", f"{TEXT}validate()\n").branch().write(
        "lib.py", f"validate()\n{TEXT}".replace("line 9", "nine")
    )
    assert [(went.removed, came.line) for went, came in moves_in(change_of(repo).edits)] == [([b"validate()\n"], 1)]
