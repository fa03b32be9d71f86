"""A job's Python environment and a package index, both made in a folder."""

import os
import subprocess
import sysconfig
import venv
import zipfile


def files_of(name, version, modules, requires=()):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = modules | {f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires)}
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    return files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))}


class Job:
    """Its packages are `lib` modules whose TIME is 1000 times their version, unless a test says otherwise."""

    def __init__(self, folder, monkeypatch):
        venv.create(folder / "job", symlinks=True)
        self.python, self.index = str(folder / "job/bin/python"), folder / "index"
        self.site = next(folder.glob("job/lib/*/site-packages"))
        # It sees the packages of the tests too, such as numpy and pip.
        (self.site / "outer.pth").write_text(sysconfig.get_path("purelib"))
        self.index.mkdir()
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            monkeypatch.delenv(name)
        variables = {
            "PERFGATE_PYTHON": self.python,
            "PIP_INDEX_URL": self.index.as_uri(),
            "PIP_CONFIG_FILE": os.devnull,
        }
        for name, value in (variables | {"UV_NO_CONFIG": "1", "UV_CACHE_DIR": str(folder / "uv")}).items():
            monkeypatch.setenv(name, value)

    def install(self, name, version, modules=None, requires=()):
        for path, text in files_of(name, version, modules or _timed(name, version), requires).items():
            (self.site / path).parent.mkdir(parents=True, exist_ok=True)
            (self.site / path).write_text(text)
        return self

    def publish(self, name, *versions, requires=(), index=None, time=None):
        (folder := (index or self.index) / name).mkdir(parents=True, exist_ok=True)
        for version in versions:
            with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
                for path, text in files_of(name, version, _timed(name, version, time), requires).items():
                    archive.writestr(path, text)
        links = (f'<a href="{each.name}">{each.name}</a>' for each in folder.glob("*.whl"))
        (folder / "index.html").write_text("".join(links))
        return self

    def run(self, *arguments):
        return subprocess.run([self.python, *map(str, arguments)], check=True, capture_output=True, cwd="/").stdout

    def files(self):
        found = (each for each in self.site.parents[2].rglob("*") if each.is_file() and each.suffix != ".pyc")
        return {each: each.stat().st_mtime_ns for each in found}


def _timed(name, version, time=None):
    return {f"{name}/__init__.py": f"TIME = {time or 1000 * version}\n"}


def timed_by(repo, code, settings=""):
    """Configures a build that prints the scripted microseconds, from what its Python can import."""
    repo.write("make.py", code).write(".gitignore", "*.onnx\n*.egg-info\nbuild/\n__pycache__\n")
    return repo.config(f"benchmarks: {{net: {{model: net.onnx, build: python make.py > net.onnx, {settings}}}}}")


def times(run):
    assert run.status == 1, run
    return [round(run.case["latency"][side]) for side in ("base_us", "head_us")]
