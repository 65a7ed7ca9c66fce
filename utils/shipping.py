"""Packs a job so that another process runs it as this one would.

A new process would import the user's modules afresh, and lose whatever was set at run time. So their functions and
classes travel whole, with the values that they refer to, as those of a notebook do.
"""

import dis
import functools
import importlib
import io
import operator
import os
import pickle
import pkgutil
import sys
import sysconfig
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym

CachedFunction = type(functools.cache(int))


def pack(job: Any, same_machine: bool = True) -> bytes:
    """`pickle.loads` gives the job back, after it has set up Gymnasium's ids, and on one machine the surroundings."""
    own = _own_modules()
    registered = cloudpickle.list_registry_pickle_by_value()
    added = [module for name, module in own.items() if name not in registered]
    try:
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        packer, specs = _Packer(own), []
        for spec in list(gym.registry.values()):
            with suppress(Exception):  # an id that the job may never use must not stop it
                if isinstance(spec.entry_point, str) and spec.entry_point.partition(":")[0] in {"__main__", *own}:
                    spec = replace(spec, entry_point=pkgutil.resolve_name(spec.entry_point))
                specs.append(packer.dumps(spec))
        parcel = packer.dumps(job)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(f"This cannot be sent to another process: {error}. Make it inside the environment.") from error
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
    surroundings = (Path.cwd(), sys.path, dict(os.environ)) if same_machine else None
    return pickle.dumps(_Call(_unpack, surroundings, specs, parcel))


def _unpack(surroundings: tuple[Path, list[str], dict[str, str]] | None, specs: list[bytes], parcel: bytes) -> Any:
    if surroundings:
        folder, sys.path[:], variables = surroundings
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
    for name in _own_modules():  # an earlier job's, which may be out of date
        del sys.modules[name]
    importlib.invalidate_caches()
    for spec in specs:
        with suppress(Exception):
            loaded = _Packer.loads(spec)
            gym.registry[loaded.id] = loaded
    return _Packer.loads(parcel)


def _own_modules() -> dict[str, ModuleType]:
    """The imported Python files that are neither installed nor the book's."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {
        name: sys.modules[name]
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and "-packages" not in file and os.sep in file
        if not file.startswith(sysconfig.get_path("stdlib")) and name.partition(".")[0] not in ("utils", "__main__")
        if vars(sys.modules[name]).get("__name__") == name
    }


class _Call:
    """Is unpickled as `function(*arguments)`."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class _Packer(cloudpickle.Pickler):
    """Adds to cloudpickle what modules hold and notebooks seldom do."""

    def __init__(self, own: dict[str, ModuleType]) -> None:
        super().__init__(file := io.BytesIO())
        self.file, self.own, self.imported, self.homes = file, own, set[str](), dict[int, str]()
        for name, module in own.items():
            for key, value in list(vars(module).items()):
                members = vars(value) if isinstance(value, type) and value.__module__ == name else {}
                self.homes |= {id(each): f"{name}:{key}.{inner}" for inner, each in members.items()}
                self.homes[id(value)] = f"{name}:{key}"

    def dumps(self, value: Any) -> bytes:
        """The value, and then the modules that its code may import as it runs."""
        self.file.seek(self.file.truncate(0))
        self.clear_memo()
        self.imported.clear()
        self.dump(value)
        self.dump({name: module for name, module in self.own.items() if name in self.imported})
        return self.file.getvalue()

    @staticmethod
    def loads(data: bytes) -> Any:
        value = (unpickler := pickle.Unpickler(io.BytesIO(data))).load()
        sys.modules.update(unpickler.load())
        return value

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType) and self.own.keys() & value.co_names:
            self.imported |= {each.argval for each in dis.get_instructions(value) if each.opname == "IMPORT_NAME"}
        elif (
            isinstance(value, ModuleType) and value.__name__ in self.own
        ):  # with state, so that imports may be circular
            return (
                ModuleType,
                (value.__name__,),
                {key: each for key, each in vars(value).items() if key != "__builtins__"},
            )
        elif isinstance(value, CachedFunction) and value.__module__ in self.own:
            return operator.call, (_Call(functools.lru_cache, *value.cache_parameters().values()), value.__wrapped__)
        elif isinstance(value, functools.cached_property):
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        elif id(value) in self.homes and not isinstance(value, type | FunctionType | ModuleType):
            try:
                cloudpickle.dumps(value)
            except (TypeError, pickle.PicklingError, AttributeError):  # a lock or a handle: importing makes a new one
                return pkgutil.resolve_name, (self.homes[id(value)],)
        return super().reducer_override(value)
