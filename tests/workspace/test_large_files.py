"""Git LFS files that a build may read."""

import shutil

import pytest

from tests.scripted import ScriptedRepo


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_a_failed_fetch_is_an_error_even_if_the_build_would_do_with_the_pointer(scripted):
    scripted.git("lfs", "install", "--local")
    scripted.git("lfs", "track", "*.bin")
    scripted.config("benchmarks: {net: {model: out.onnx, build: sh lenient.sh}}")
    scripted.write("lenient.sh", "grep -x '[0-9]*' w.bin > out.onnx || echo 1 > out.onnx")
    clone, env = scripted.write("w.bin", "100\n").branch().write("w.bin", "900\n").pull_request()
    run = ScriptedRepo(clone.root).check(env=env)  # The remote was given none of the large files.
    assert run.status == 2 and "w.bin is a Git LFS pointer" in run.out, run


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_a_base_whose_build_lacks_a_large_file_is_not_taken_for_one_without_the_model(scripted):
    scripted.git("lfs", "install", "--local")
    scripted.git("lfs", "track", "*.bin")
    scripted.write("make.sh", "grep -x '[0-9]*' w.bin > out.onnx").write("w.bin", "100\n").branch()
    scripted.config("benchmarks: {net: {model: out.onnx, build: sh make.sh, sources: [make.sh]}}").git("rm", "w.bin")
    clone, env = scripted.write("make.sh", "echo 900 > out.onnx").write("other.bin", "1").pull_request()
    run = ScriptedRepo(clone.root).check(env=env)
    assert run.status == 2 and "Git LFS" in run.out, run
