"""Runs a file as Python itself would, and patches cgat-core as the file imports it.

cgat-core reads the directory, the variables and the arguments when it is imported, so that must not happen earlier.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, NoReturn

from gridflow import process


def become(path: str, arguments: Sequence[str]) -> NoReturn:
    """A new interpreter has nothing of gridflow's command in it: no log handler, and no handling of errors."""
    code = f"exec(__import__('importlib').import_module({__name__!r}).prepare())"
    os.execv(sys.executable, [sys.executable, "-P", "-c", code, path, *arguments])


def prepare() -> CodeType:
    del sys.argv[0]
    path = os.path.join(os.getcwd(), sys.argv[0])
    process.main_file = os.path.realpath(path)
    sys.path.insert(0, os.path.dirname(process.main_file))
    loader = SourceFileLoader("__main__", path)
    vars(sys.modules["__main__"]).update(__file__=path, __cached__=None, __loader__=loader)
    sys.meta_path.insert(0, _PatchOnImport)
    return compile(loader.get_data(path), path, "exec", dont_inherit=True)


class _PatchOnImport:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "cgatcore.pipeline" or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_patch(module: ModuleType) -> None:
            load(module)
            from gridflow.cgat.patch import patch_cgatcore

            patch_cgatcore()

        loader.exec_module = load_and_patch
        return spec
