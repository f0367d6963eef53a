"""The import graph of the project's source files, and hashes of their code."""

import ast
import hashlib
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

from .files import hash_file

PROJECT_ROOT = Path(__file__).resolve().parents[2]
MESSAGE_MODULES = ("pipeline/common/errors.py", "pipeline/common/progress.py")
"""These only format messages, so cache keys omit them."""


def find_import_closure(
    files: Iterable[Path], root: Path, excluded: Collection[Path] = ()
) -> set[Path]:
    """Return `files` and the source files that they import, directly or transitively.

    Absolute imports are resolved against `root`. Import statements inside functions count, whether
    or not they have run. The files in `excluded` are neither returned nor traversed.
    """
    closure: set[Path] = set()
    pending = set(files)
    while pending := pending.difference(closure, excluded):
        closure |= pending
        pending = {imported for file in pending for imported in find_imports(file, root)}
    return closure


def find_imports(file: Path, root: Path) -> Iterator[Path]:
    """Yield the source files that the import statements of `file` execute."""
    for level, name in _parse_imports(file.read_bytes(), file):
        path = file.parents[level - 1] if level else root
        candidates = [path / "__init__.py"] if level else []
        for part in name.split("."):
            path /= part
            candidates += [path / "__init__.py", path.with_name(f"{part}.py")]
        yield from filter(Path.is_file, candidates)


def hash_code(file: Path) -> str:
    """Return the SHA-256 of a module's code and data files, without comments or docstrings."""
    tree = ast.parse(file.read_bytes(), file)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
    sha256 = hashlib.sha256(ast.unparse(tree).encode())
    for data_file in _find_data_files(file, tree):
        sha256.update(f"{data_file.relative_to(file.parent)}:{hash_file(data_file)}".encode())
    return sha256.hexdigest()


def list_attribute_names(files: Iterable[Path]) -> set[str]:
    """Return every NAME that occurs in an expression `value.NAME` in `files`."""
    return {name for file in files for name in _parse_attribute_names(file.read_bytes(), file)}


def _find_data_files(module: Path, tree: ast.Module) -> Iterator[Path]:
    """Yield the files beside `module` that it may read, judging by its string literals.

    A file counts if a literal contains its suffix, so that a computed name such as f"{name}.txt"
    is covered. A directory that is not a package counts if a literal contains its name.
    """
    literals = "\n".join(
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    for path in sorted(module.parent.glob("[!._]*")):
        is_code = path.suffix == ".py" or any(path.glob("*.py"))
        if not is_code and (path.suffix or path.name) in literals:
            yield from filter(Path.is_file, [path, *sorted(path.rglob("[!.]*"))])


@cache
def _parse_attribute_names(source: bytes, file: Path) -> set[str]:
    nodes = ast.walk(ast.parse(source, file))
    return {node.attr for node in nodes if isinstance(node, ast.Attribute)}


@cache
def _parse_imports(source: bytes, file: Path) -> list[tuple[int, str]]:
    """Return the relative import level and the dotted name of everything that `source` imports."""
    imports = []
    for node in ast.walk(ast.parse(source, file)):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            imports += [(node.level, prefix + alias.name) for alias in node.names]
    return imports


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
