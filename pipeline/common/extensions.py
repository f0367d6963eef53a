"""Extension points: packages whose modules are implementations that a param selects by name.

An extension NAME is either the module `NAME.py` or the subpackage `NAME/`. A module defines the
extension point's class and, optionally, the schema `Params` of its section in params.yaml. A
subpackage has the class in `KIND.py` (`extractor.py`, for example) and the schema in `params.py`,
so its params are validated without importing its libraries.
"""

import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from symtable import symtable
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import ConfigDict, Field, ValidationInfo, create_model, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from .errors import DualcapError
from .modules import PROJECT_ROOT, find_import_closure, list_attribute_names
from .schema import BaseParams

LIBRARY_DIRECTORY = PROJECT_ROOT / "pipeline"
LIBRARY_PACKAGE = __name__.rsplit(".", 2)[0]
SKIP_EXTENSIONS = {"skip_extensions": True}
"""A pydantic validation context in which extensions' sections stay unvalidated dicts.

Validating them imports their modules, and so torch. A key that names no section is still refused.
"""

_imported_modules: dict[str, set[str]] = {}
_used_extensions: set[str] = set()


@dataclass(frozen=True)
class ExtensionPoint:
    """The extensions in `pipeline/DIRECTORY` that define `class_name`."""

    kind: str
    directory: str
    class_name: str

    def list_names(self) -> list[str]:
        """Return the sorted names of the extensions, without importing any."""
        names = {path.stem for path in (LIBRARY_DIRECTORY / self.directory).iterdir()}
        return sorted(name for name in names if self._find_module(name, self.class_name))

    def check_name(self, name: str) -> str:
        """Return `name`, or raise ValueError with the choices. For pydantic validators."""
        names = self.list_names()
        if name not in names:
            raise ValueError(
                f"{name!r} is not one of: {', '.join(names)}. To add it, define {self.class_name} "
                f"in pipeline/{self.directory}/{name}.py"
            )
        return name

    def require_name(self, name: str, source: object) -> None:
        """Raise DualcapError if this code lacks the extension `name`, which `source` uses."""
        if name not in self.list_names():
            raise DualcapError(
                f"{source} needs the {self.kind} {name!r}: use it inside the workspace that has "
                f"pipeline/{self.directory}/{name}.py."
            )

    def load_class(self, name: str) -> Any:
        """Import the extension `name`, and return its class."""
        module_names = [self._find_class_module(name), self._find_module(name, "Params")]
        _used_extensions.update(filter(None, module_names))
        return self.inspect_class(name)

    def inspect_class(self, name: str) -> Any:
        """Return the class for validation: unlike `load_class`, keep it out of the cache keys."""
        return getattr(_import_extension(self._find_class_module(name)), self.class_name)

    def declares_params(self, name: str) -> bool:
        """Return whether an extension `name` exists and declares params, without importing it."""
        return all(self._find_module(name, symbol) for symbol in (self.class_name, "Params"))

    def load_params_schemas(self) -> dict[str, type[BaseParams]]:
        """Import the extensions that declare params, and return their schemas by name."""
        module_names = {name: self._find_module(name, "Params") for name in self.list_names()}
        return {
            name: _import_extension(module_name).Params
            for name, module_name in module_names.items()
            if module_name
        }

    def list_files(self, name: str) -> list[Path]:
        """Return the files that define the class and the params of the extension `name`."""
        files = (self._find_file(name, symbol) for symbol in (self.class_name, "Params"))
        return list(filter(None, files))

    def _find_class_module(self, name: str) -> str:
        module_name = self._find_module(self.check_name(name), self.class_name)
        assert module_name
        return module_name

    def _find_module(self, name: str, symbol: str) -> str | None:
        """Return the name of the extension's module that defines `symbol`, or None."""
        file = self._find_file(name, symbol)
        if file is None:
            return None
        parts = file.relative_to(LIBRARY_DIRECTORY).with_suffix("").parts
        return ".".join([LIBRARY_PACKAGE, *parts])

    def _find_file(self, name: str, symbol: str) -> Path | None:
        if not name.isidentifier():
            return None
        directory = LIBRARY_DIRECTORY / self.directory
        submodule = "params" if symbol == "Params" else self.kind
        for file in (directory / f"{name}.py", directory / name / f"{submodule}.py"):
            if file.is_file() and symbol in _list_global_names(file.read_bytes(), file):
                return file
        return None


class ExtensibleParams(BaseParams):
    """A section of params.yaml with a subsection for each extension that declares `Params`.

    The subsection has the extension's name, and is an attribute: `params.dcfe.sampling_factor`.
    An omitted subsection takes its defaults.
    """

    model_config = ConfigDict(extra="allow")
    extension_points: ClassVar[tuple[ExtensionPoint, ...]] = ()

    @classmethod
    def load_extension_schemas(cls) -> dict[str, type[BaseParams]]:
        """Return the schema of each subsection by name."""
        schemas: dict[str, type[BaseParams]] = {}
        for point in cls.extension_points:
            for name, schema in point.load_params_schemas().items():
                if name in schemas or name in cls.model_fields or hasattr(cls, name):
                    raise DualcapError(
                        f"The params of the {point.kind} {name!r} need a section of that name, "
                        f"which is taken. Rename pipeline/{point.directory}/{name}.py."
                    )
                schemas[name] = schema
        return schemas

    @classmethod
    def load_extension_fields(cls) -> dict[str, FieldInfo]:
        """Return a field for each subsection by name, like those of `model_fields`."""
        schemas = cls.load_extension_schemas()
        return {
            name: FieldInfo.from_annotated_attribute(
                schemas[name], Field(description=f"The params of the `{name}` {point.kind}.")
            )
            for point in cls.extension_points
            for name in schemas
            if point.declares_params(name)
        }

    def is_selected(self, name: str) -> bool:
        """Return whether these params select the extension `name`."""
        return True

    def list_unused_sections(self) -> set[str]:
        """Return the subsections that no selected extension reads.

        An extension can read another's subsection, as a subclass or a copy of it does.
        """
        extension_files = [
            file
            for point in self.extension_points
            for name in filter(self.is_selected, point.list_names())
            for file in point.list_files(name)
        ]
        attribute_names = list_attribute_names(find_import_closure(extension_files, PROJECT_ROOT))
        return {
            name
            for name in self.model_extra or {}
            if not self.is_selected(name) and name not in attribute_names
        }

    @model_validator(mode="after")
    def _validate_extension_sections(self, info: ValidationInfo) -> Self:
        sections = self.model_extra
        assert sections is not None
        if info.context == SKIP_EXTENSIONS and all(
            any(point.declares_params(name) for point in self.extension_points) for name in sections
        ):
            return self
        schemas = {
            name: schema
            for name, schema in self.load_extension_schemas().items()
            if name in sections or self.is_selected(name) or not _has_required_fields(schema)
        }
        fields: dict[str, Any] = {name: (schema, ...) for name, schema in schemas.items()}
        # One model for all subsections gives each error its full path.
        combined_schema = create_model("ExtensionSections", __base__=BaseParams, **fields)
        # In JSON mode, strict validation accepts a list for a tuple and a string for an enum.
        document = to_json({name: {} for name in schemas} | sections)
        sections.update(combined_schema.model_validate_json(document))
        return self

    if TYPE_CHECKING:  # pydantic hides its __getattr__ from type checkers

        def __getattr__(self, name: str) -> Any: ...


def list_used_extension_modules() -> dict[str, set[str]]:
    """Map each module whose class was loaded to the modules that its import loaded."""
    return {name: _imported_modules[name] for name in _used_extensions & _imported_modules.keys()}


def _has_required_fields(schema: type[BaseParams]) -> bool:
    return any(field.is_required() for field in schema.model_fields.values())


def _import_extension(module_name: str) -> ModuleType:
    previous_modules = set(sys.modules)
    module = import_module(module_name)
    _imported_modules.setdefault(module_name, {module_name, *sys.modules.keys() - previous_modules})
    return module


@cache
def _list_global_names(source: bytes, file: Path) -> set[str]:
    try:
        table = symtable(source.decode("utf-8-sig"), str(file), "exec")
    except (SyntaxError, UnicodeDecodeError) as error:
        raise DualcapError(f"{file} is not valid Python: {error}") from None
    return {symbol.get_name() for symbol in table.get_symbols() if symbol.is_local()}
