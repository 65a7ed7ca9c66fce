"""Packs a job so that another process runs it as this one would.

That process imports the user's modules, which gives it their locks, files and loggers. Then it is handed all else that
those modules and their classes hold here, since any of it may have changed since they were imported.
"""

import dis
import importlib
import io
import linecache
import operator
import os
import pickle
import pkgutil
import random
import re
import sys
import sysconfig
import traceback
import warnings
import weakref
from contextlib import ExitStack, suppress
from copy import copy
from functools import WRAPPER_ASSIGNMENTS
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np

FUNCTION_PARTS = *WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__", "__dict__"
GENERATORS = random.Random, np.random.Generator, np.random.RandomState
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")}

# The classes that have left whole, by their id, and those that have arrived so, with the id that they have at home.
_sent = weakref.WeakValueDictionary[int, type]()
_arrived = weakref.WeakKeyDictionary[type, int]()


def pack(job: Any, same_machine: bool = True) -> bytes:
    """`pickle.loads` gives the job back, after it has set up the modules, the ids, and on one machine the rest."""
    own, specs = _own_modules(), list(gym.registry.values())
    followed = set(filter(_can_be_imported, own))
    if same_machine:  # an installed environment may have been patched too
        followed |= {_home_of(spec) for spec in specs} & sys.modules.keys() - {"__main__", *own}
    with ExitStack() as stack:
        for name in own - followed - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        survey = _Survey(followed)
        try:
            survey.dump(job)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(f"This cannot be sent to another process: {error}. Make it in the environment.") from error
        specs = list(filter(survey.can_send, [_resolved(spec, {"__main__", *own, *followed}) for spec in specs]))
        contents, file = survey.contents([] if same_machine else _variables_read_by(followed)), io.BytesIO()
        # A module moves to the end when its import is done, so this order enters a cycle where this process did.
        modules = [name for name in reversed(list(sys.modules)) if name in followed and sys.modules[name] in contents]
        packer = _Packer(file, set(modules), sends_code=True)
        packer.dump(contents)
        packer.sends_code = False  # a function that could not be sent with its module goes by name
        packer.dump((job, specs))
        packer.dump(dict(packer.classes))
    _sent.update({key: kind for kind, key in packer.classes.items()})
    surroundings = (Path.cwd(), sys.path, dict(os.environ)) if same_machine else None
    return pickle.dumps(_Reduced(_unpack, (surroundings, modules, file.getvalue())))


def pack_reply(value: Any) -> bytes:
    """Classes that arrived whole go home as an id. Sent whole, they would overwrite the originals with copies."""
    _ReplyPacker(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _unpack(surroundings: tuple[Path, list[str], dict[str, str]] | None, modules: list[str], parcel: bytes) -> Any:
    for name in _own_modules():  # an earlier job's
        del sys.modules[name]
    if surroundings:
        folder, sys.path[:], variables = surroundings
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(ONE_THREAD | variables)
    importlib.invalidate_caches()
    with warnings.catch_warnings(action="ignore"):  # the caller has had those of the imports
        for name in modules:
            importlib.import_module(name)
    unpickler = pickle.Unpickler(io.BytesIO(parcel))
    for owner, contents in unpickler.load().items():
        _hand_over(owner, contents)
    job, specs = unpickler.load()
    gym.registry.update({spec.id: spec for spec in specs})
    _arrived.update(unpickler.load())
    return job


def _hand_over(owner: Any, contents: dict[Any, Any]) -> None:
    """Makes a module, a class or a dict hold what the caller's does."""
    held = _held_by(owner)
    put: Any = operator.setitem if isinstance(owner, dict) else setattr
    remove: Any = operator.delitem if isinstance(owner, dict) else delattr
    for name in held.keys() - contents.keys():
        remove(owner, name)
    for name, value in contents.items():
        imported = held.get(name)
        if isinstance(value, _Immovable):
            if imported is not None and _kind_of(imported) != value.kind:
                raise TypeError(f"`{name}` was set at run time to a {value.kind}, which cannot go to another process.")
            if imported is not None and value.contents:
                _hand_over(imported if isinstance(imported, dict) else vars(imported), value.contents)
        # Copies of one generator would give every process the same numbers.
        elif not (isinstance(value, GENERATORS) and isinstance(imported, GENERATORS)):
            with suppress(AttributeError):  # an enumeration's members are fixed
                put(owner, name, value)


def _held_by(owner: Any) -> dict[Any, Any]:
    """Leaves out a package's modules, and Python's own records, such as `__file__`."""
    if isinstance(owner, dict):
        return dict(owner)
    return {
        name: value
        for name, value in list(vars(owner).items())
        if isinstance(value, FunctionType) or not (name.startswith("__") and name.endswith("__"))
        if not (isinstance(owner, ModuleType) and sys.modules.get(f"{owner.__name__}.{name}", name) is value)
    }


def _kind_of(value: Any) -> str:
    return "file" if isinstance(value, io.IOBase) else getattr(value, "__qualname__", type(value).__qualname__)


def _own_modules() -> set[str]:
    """The imported Python files that are neither installed nor the book's."""
    spaces = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items())}
    files = {name: str(space.get("__file__")) for name, space in spaces.items() if space.get("__name__") == name}
    return {
        name
        for name, file in files.items()
        if file.endswith(".py") and os.sep in file and "-packages" not in file
        if not file.startswith(sysconfig.get_path("stdlib")) and name.partition(".")[0] not in ("utils", "__main__")
    }


def _can_be_imported(name: str) -> bool:
    """One that cannot travels whole, as a notebook does. So does one whose import is what started this job."""
    running = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>"]
    is_running = any(frame.f_globals is vars(sys.modules[name]) for frame in running)
    return not is_running and any(finder.find_spec(name.partition(".")[0], None) for finder in sys.meta_path)


def _variables_read_by(modules: set[str]) -> list[str]:
    """The values of those in `os.environ` that the modules name, if they are long enough to be secrets."""
    sources = "".join(line for name in modules for line in linecache.getlines(str(sys.modules[name].__file__)))
    names = set(re.findall(r"""["'](\w+)["']""", sources))
    return [value for name, value in os.environ.items() if name in names and len(value) >= 8]


def _home_of(spec: gym.envs.registration.EnvSpec) -> str:
    return spec.entry_point.partition(":")[0] if isinstance(spec.entry_point, str) else ""


def _resolved(spec: Any, modules: set[str]) -> Any:
    """With the class in place of its name, so that its module is seen to be needed."""
    if _home_of(spec := copy(spec)) in modules:
        with suppress(AttributeError):
            spec.entry_point = pkgutil.resolve_name(spec.entry_point)
    return spec


def _class_at_home(key: int) -> type:
    return _sent[key]


class _Immovable(NamedTuple):
    """Stands for a lock, a handle or what holds one. The imported one takes its place, and is given the `contents`."""

    kind: str
    contents: dict[Any, Any]


class _Reduced:
    """Is pickled as `__reduce__` is told here: a function, its arguments, and perhaps a state."""

    def __init__(self, *recipe: Any) -> None:
        self.recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe


class _Packer(cloudpickle.Pickler):
    """Gives the functions of `modules` their real globals. With `sends_code`, none of those goes by name."""

    def __init__(self, file: Any, modules: set[str], sends_code: bool, **options: Any) -> None:
        super().__init__(file, **options)
        self.modules, self.sends_code = modules, sends_code
        self.cells, self.classes = dict[int, _Reduced](), dict[type, int]()
        # Each process has its own of these. A copy of `random.random` would escape the seed.
        generators = [f"{module.__name__}:{name}" for module in (random, np.random) for name in module.__all__]
        names = "os:environ", "sys:stdout", "sys:stderr", *generators
        self.names = {id(pkgutil.resolve_name(name)): name for name in names}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.names:
            return pkgutil.resolve_name, (self.names[id(value)],)
        usual = super().reducer_override(value)
        if isinstance(value, type) and usual is not NotImplemented:
            self.classes[value] = id(value)
        if not isinstance(value, FunctionType) or (usual is NotImplemented and not self.sends_code):
            return usual
        home, parts = value.__globals__.get("__name__"), {name: getattr(value, name) for name in FUNCTION_PARTS}
        if home in self.modules:  # cloudpickle would give it a copy of its module's globals
            cells = tuple(map(self._cell, value.__closure__ or ()))
            real_globals = _Reduced(vars, (sys.modules[home],))
            return FunctionType, (value.__code__, real_globals, None, None, cells), (None, parts)
        if home == "__main__" and usual is NotImplemented:  # a patch, to which `wraps` gave the name of the original
            twin = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, value.__closure__)
            twin.__kwdefaults__ = value.__kwdefaults__
            return super().reducer_override(twin)
        return usual

    def _cell(self, cell: CellType) -> _Reduced:
        """Functions that share a variable here share it there."""
        return self.cells.setdefault(id(cell), _Reduced(CellType, (), (None, {"cell_contents": cell.cell_contents})))


class _Survey(_Packer):
    """Packs on trial, to learn what can be sent, and which modules and classes a job can reach."""

    def __init__(self, followed: set[str]) -> None:
        nowhere = SimpleNamespace(write=lambda data: None)
        super().__init__(nowhere, set(), sends_code=False, buffer_callback=nowhere.write)
        self.followed, self.reached, self.opened = followed, set[Any](), set[int]()
        self.withheld: list[str] = []
        self.imports, self.attributes, self.packages = set[str](), set[str](), set[str]()

    def can_send(self, value: Any) -> bool:
        try:
            self.dump(value)
        except Exception:
            self.clear_memo()
            return False
        return not isinstance(value, np.memmap)  # which may be larger than the memory

    def persistent_id(self, value: Any) -> None:
        """Unlike `reducer_override`, it is shown text too, such as the file that some code came from."""
        if type(value) is str and any(text in value for text in self.withheld) and not value.endswith(".py"):
            raise pickle.PicklingError

    def contents(self, withheld: list[str]) -> dict[Any, dict[Any, Any]]:
        """What each module and class within reach holds. A value with `withheld` text in it is immovable."""
        self.clear_memo()
        self.modules, self.sends_code, self.withheld = self.followed, True, withheld
        found: dict[Any, Any] = {}
        while True:
            for name in self.followed:
                package, _, last = name.rpartition(".")
                if last in self.imports or (package in self.packages and last in self.attributes):
                    self.reducer_override(sys.modules[name])
            if not (owners := self.reached - found.keys()):
                return found
            found |= {owner: self._contents_of(owner) for owner in owners}

    def _contents_of(self, owner: Any) -> dict[Any, Any]:
        self.opened.add(id(owner))
        contents = {name: value for name, value in _held_by(owner).items() if self.can_send(name)}
        for name, value in contents.items():
            if not self.can_send(value):
                is_own = type(value).__module__ in self.followed and hasattr(value, "__dict__")
                opens = (is_own or isinstance(value, dict | SimpleNamespace)) and id(value) not in self.opened
                contents[name] = _Immovable(_kind_of(value), self._contents_of(value) if opens else {})
        return contents

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, ModuleType):
            self.packages.add(value.__name__)
            self._reach(value.__name__)
        elif reduced is NotImplemented:  # it goes by name, or is an instance
            self._reach(home := str(getattr(value, "__module__", "")))
            if isinstance(value, type) and home in self.followed:
                self.reached.add(value)
        if isinstance(value, CodeType):
            self.attributes.update(value.co_names)
            importing = {"IMPORT_NAME", "IMPORT_FROM", "LOAD_CONST" if "import_module" in value.co_names else ""}
            for each in dis.get_instructions(value):
                if each.opname in importing:
                    self.imports.update(str(each.argval).split("."))
        return reduced

    def _reach(self, module: str) -> None:
        """And the packages around it."""
        while module:
            if module in self.followed:
                self.reached.add(sys.modules[module])
            module = module.rpartition(".")[0]


class _ReplyPacker(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in _arrived:
            return _class_at_home, (_arrived[value],)
        return super().reducer_override(value)
