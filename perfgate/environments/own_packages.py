"""Finds the job's installed copies of packages that the repository holds. No side may import those."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from packaging.utils import canonicalize_name

from perfgate.environments.installed import Distribution, installed_in
from perfgate.git.trees import Tree
from perfgate.system.job_python import Python, is_source

# Code in these folders belongs to other projects, or is never installed.
NOT_OWN = re.compile(r"(^|/)(_?vendor\w*|third[-_]?party|3rdparty|extern\w*|tests?|testdata|fixtures|examples?|docs?)/")
PROJECT_NAME = {
    "pyproject.toml": r"""(?ms)^\[(?:project|tool\.poetry)\](?:(?!^\[).)*?^\s*name\s*=\s*["']([\w.-]+)""",
    "setup.cfg": r"(?ms)^\[metadata\](?:(?!^\[).)*?^name\s*[=:]\s*([\w.-]+)",
    "setup.py": r"""(?s)\bsetup\(.*?\bname\s*=\s*["']([\w.-]+)""",
}
# These give their programs their own names.
OTHER_PROJECT_NAME = {
    "Cargo.toml": r"""(?ms)^\[package\](?:(?!^\[).)*?^name\s*=\s*["']([\w.-]+)""",
    "go.mod": r"(?m)^module\s+(?:\S*/)?([\w.-]+)",
}


@dataclass
class OwnPackages:
    """The repository's packages that the job has installed, as one side sees them."""

    sources: dict[str, str | None] = field(default_factory=dict)  # By module: its file or folder in the tree.
    roots: set[str] = field(default_factory=set)  # The folders of the tree from which they were installed.
    compiled: set[str] = field(default_factory=set)  # Their extension modules, which exist only after a build.
    other_checkouts: list[str] = field(default_factory=list)  # Those that an editable install leads to.


def own_packages(tree: Tree, head_tree: Tree, python: Python) -> OwnPackages:
    """A package is the repository's if it was installed from the checkout, has a project's name, or has its content."""
    found, head, installed = OwnPackages(), tree.repository.root, installed_in(python.package_path)
    if not tree.tracked():
        return found
    projects, packages = dict(projects_in(tree)), dict(_packages_in(tree))
    for package in installed.values():
        from_here = _folder_of_origin(package, head)
        if folder := projects.get(package.name) or from_here:
            # An editable install has modules of its own, by which it finds the others.
            modules = {name: path for name, path in package.outermost_modules.items() if "editable" not in name}
            for name, path in modules.items():
                found.sources[name] = _source_of(path, package, folder, tree)
                # The side may have modules there that the copy lacks, such as those that the change renames.
                if source := _source_of(path, package, folder, head_tree):
                    root = f"/{source}".removesuffix(f"/{path.removesuffix('/__init__.py')}")
                    found.roots.update([root[1:]] if root != f"/{source}" else [])
            found.compiled |= package.compiled_modules
            if package.local_origin and not from_here and package.origin.get("dir_info", {}).get("editable"):
                found.other_checkouts.append(str(package.local_origin))
                found.sources |= {name: at for name, at in packages.items() if Path(at).is_relative_to(folder)}
    sites = [each for each in map(Path, python.package_path) if not is_source(each.resolve(), head)]
    found.roots.update(_linked_roots(set(map(Path, python.package_path)).difference(sites), head))
    for name, source in packages.items():
        copy = next((site / name for site in sites if (site / name / "__init__.py").is_file()), None)
        if copy and name not in found.sources:
            owners = [each for each in installed.values() if f"{name}/__init__.py" in each.files]
            if not owners or _shares_content(copy, head / source):
                found.sources[name] = source
                found.compiled.update(*(owner.compiled_modules for owner in owners))
    return found


def _linked_roots(folders: set[Path], head: Path) -> Iterator[str]:
    """Finds the folders of the tree that a strict editable install links to, from a folder that no other side has."""
    for folder in folders:
        for link in filter(Path.is_symlink, (*folder.glob("*.py"), *folder.glob("*/__init__.py"))):
            root = link.resolve().parents[len(link.relative_to(folder).parts) - 1]
            if root.is_relative_to(head):
                yield root.relative_to(head).as_posix()


def _folder_of_origin(package: Distribution, head: Path) -> str | None:
    """Gives the folder of the checkout that a package was installed from. A committed wheel is a dependency."""
    origin = package.local_origin
    return origin.relative_to(head).as_posix() if origin and origin.is_dir() and is_source(origin, head) else None


def is_the_repositorys(package: Distribution, head: Tree) -> bool:
    """Whether an installed package came from the working tree, or has the name of a project there."""
    return bool(_folder_of_origin(package, head.repository.root)) or package.name in project_names(head)


@lru_cache(maxsize=4)
def project_names(tree: Tree) -> set[str]:
    return {name for name, _ in projects_in(tree, {**PROJECT_NAME, **OTHER_PROJECT_NAME})}


def projects_in(tree: Tree, patterns: Mapping[str, str] = PROJECT_NAME) -> Iterator[tuple[str, str]]:
    """Gives the name and the folder of each project."""
    paths = [path for path in tree.tracked() if posixpath.basename(path) in patterns and not NOT_OWN.search(path)]
    for path in paths:
        text = (tree.read(path) or b"").decode("utf-8-sig", "replace")
        if name := re.search(patterns[posixpath.basename(path)], text):
            yield canonicalize_name(name[1]), posixpath.dirname(path) or "."


def _packages_in(tree: Tree) -> Iterator[tuple[str, str]]:
    """Gives the name and the folder of each top-level package, the shallowest last."""
    folders = {posixpath.dirname(path) for path in tree.tracked() if path.endswith("/__init__.py")}
    for folder in sorted(folders, key=lambda each: (-each.count("/"), each)):
        if posixpath.dirname(folder) not in folders and not NOT_OWN.search(f"{folder}/"):
            yield posixpath.basename(folder), folder


def _source_of(installed: str, package: Distribution, project: str, tree: Tree) -> str | None:
    """Finds an installed module's file in the tree, or its folder if it is a package."""
    paths = [Path(each) for each in tree.tracked() if f"/{each}".endswith(f"/{installed}")]
    if not paths and installed.endswith("/__init__.py"):  # `package-dir` may give its folder another name.
        inside = posixpath.dirname(installed)
        modules = [each.removeprefix(inside) for each in package.modules.values() if each.startswith(f"{inside}/")]
        for _, folder in _packages_in(tree):
            present = (folder + module in tree.tracked() for module in modules)
            if Path(folder).is_relative_to(project) and sum(present) > len(modules) / 2:
                paths.append(Path(folder, "__init__.py"))
    path = min(paths, key=lambda each: (not each.is_relative_to(project), len(each.parts)), default=None)
    return (path.parent if path.name == "__init__.py" else path).as_posix() if path else None


def _shares_content(copy: Path, source: Path) -> bool:
    """Whether two packages have a module in common that is too long to be the same by chance."""
    pairs = ((own, copy / own.name) for own in source.glob("*.py") if own.stat().st_size > 100)
    return any(other.is_file() and own.read_bytes() == other.read_bytes() for own, other in pairs)
