"""Imports a user's file, and its neighbours, apart from everything else.

They become modules of a package that is named after their content. So an edited file is imported
anew, and two runs' copies of `helpers.py` can be open at once. `sys.path` stays as it is.
"""

import builtins
import hashlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from widecaps_jax.plugins.sources import Code

_packages: dict[str, Code] = {}


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """From the bytes that were hashed, whatever the disk holds by now."""
        code = _packages[fullname.partition(".")[0]]
        content = code.files[Path(self.path).relative_to(code.folder).as_posix()]
        return self.source_to_code(content, self.path)

    def exec_module(self, module: ModuleType) -> None:
        package = module.__name__.partition(".")[0]
        neighbours = {name.split("/")[0].removesuffix(".py") for name in _packages[package].files}

        def own_import(
            name: str, scope: Any = None, _: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            if not level and name.partition(".")[0] in neighbours:
                scope, level = {"__package__": package}, 1
            return builtins.__import__(name, scope, None, fromlist, level)

        vars(module)["__builtins__"] = {**vars(builtins), "__import__": own_import}
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, *inner = name.split(".")
        if (code := _packages.get(package)) is None:
            return None
        stem = "/".join(inner)
        for known in (f"{stem}/__init__.py", f"{stem}.py"):
            if known in code.files:  # No other file in the folder has been hashed, or trusted.
                file = str(code.folder / known)
                return importlib.util.spec_from_file_location(
                    name, file, loader=_Loader(name, file)
                )
        is_folder = not inner or any(known.startswith(f"{stem}/") for known in code.files)
        return ModuleSpec(name, None, is_package=True) if is_folder else None


def import_from(code: Code, module: str) -> ModuleType:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)  # type: ignore[arg-type]
    identity = hashlib.sha256(f"{code.folder!r}{code.digest}".encode()).hexdigest()[:16]
    _packages[package := f"widecaps_own_{identity}"] = code
    if module.count(".") > next(iter(code.files)).count("/"):  # A file named like `v1.2.py`.
        name, file = f"{package}.{module.replace('.', '_')}", str(code.folder / f"{module}.py")
        spec = importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file))
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]
    return importlib.import_module(f"{package}.{module}")
