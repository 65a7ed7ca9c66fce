"""The ranges that an algorithm can declare for its settings, and the check that is made before the first step."""

import difflib
import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

import numpy as np
import torch


class Range(NamedTuple):
    """Annotates a setting. `convert` turns an accepted value, such as 1e5 or a NumPy number, into the plain type."""

    description: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = float
    kinds: Any = Real

    def __repr__(self) -> str:
        return self.description  # as `help` shows it in a signature

    def check(self, name: str, value: Any) -> Any:
        is_right_kind = isinstance(value, self.kinds) and isinstance(value, bool | np.bool_) == (self.convert is bool)
        if not (is_right_kind and self.accepts(value)):
            raise ValueError(f"`{name}` must be {self.description}, got {value!r}.")
        return self.convert(value)


COUNT = Range("a whole number, 1 or more", lambda x: 1 <= x < math.inf and not x % 1, int)
WHOLE = Range("a whole number, 0 or more", lambda x: 0 <= x < math.inf and not x % 1, int)
SWITCH = Range("True or False", lambda _: True, bool, object)
FUNCTION = Range("a function or a class", callable, lambda function: function, object)
WIDTHS = Range(
    "a tuple of layer widths such as (64, 64) or (64,)",
    lambda widths: all(isinstance(width, Integral) and int(width) > 0 for width in widths),
    lambda widths: tuple(map(int, widths)),
    tuple | list,
)

Count = Annotated[int, COUNT]
Warmup = Annotated[int, WHOLE, "a default takes at most half of the run"]
Widths = Annotated[tuple[int, ...], WIDTHS]
Fraction = Annotated[float, Range("between 0 and 1", lambda x: 0 <= x <= 1)]
Positive = Annotated[float, Range("a positive number", lambda x: 0 < x < math.inf)]
Limit = Annotated[float, Range("a positive number, or math.inf for no limit", lambda x: x > 0)]
NonNegative = Annotated[float, Range("0 or more", lambda x: 0 <= x < math.inf)]
Number = Annotated[float, Range("a finite number", math.isfinite)]


def check_device(name: str | torch.device) -> torch.device:
    with suppress(RuntimeError, TypeError):
        if torch.get_device_module(device := torch.device(name)).is_available():
            return device
    raise ValueError(f'`device` is "{name}", but PyTorch finds no such device here. Use device="cpu".')


def unbind(algorithm: Callable[..., Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The algorithm without the keywords that `functools.partial` has bound to it, and those keywords."""
    if not isinstance(algorithm, partial):
        return algorithm, {}
    return partial(algorithm.func, *algorithm.args) if algorithm.args else algorithm.func, dict(algorithm.keywords)


def parameters_of(algorithm: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """All but the first, which is the task."""
    return dict(list(inspect.signature(algorithm).parameters.items())[1:])


def check_settings(algorithm: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, each held to the range in its annotation, ready to pass to the algorithm."""
    parameters, checked = parameters_of(algorithm), dict(settings)
    for name, value in settings.items():
        if name in parameters:
            checked[name] = _checked(name, value, _annotation(algorithm, parameters[name]))
        elif not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            guess = "".join(f" Did you mean `{close}`?" for close in difflib.get_close_matches(name, parameters, n=1))
            raise TypeError(f"The algorithm has no setting `{name}`.{guess} Its settings: {', '.join(parameters)}.")
    return checked


def fitted_warmups(algorithm: Callable[..., Any], steps: int) -> dict[str, int]:
    """The default of each `Warmup` setting, cut to half of the run."""
    warmups = [each for each in parameters_of(algorithm).values() if _annotation(algorithm, each) == Warmup]
    return {each.name: min(each.default, steps // 2) for each in warmups if each.default is not each.empty}


def _annotation(algorithm: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Text is evaluated. This module's names stand in for those that a function left behind in another process."""
    if isinstance(parameter.annotation, str):
        names = globals() | getattr(inspect.unwrap(algorithm), "__globals__", {})
        with suppress(NameError):  # of a type that is imported only for a type checker
            return eval(parameter.annotation.replace("utils.", ""), names)
    return parameter.annotation


def _checked(name: str, value: Any, annotation: Any) -> Any:
    parts = get_args(annotation)
    if get_origin(annotation) in (Union, UnionType) and len(parts) == 2 and NoneType in parts:
        return None if value is None else _checked(name, value, parts[1 - parts.index(NoneType)])
    ranges = [part for part in parts if isinstance(part, Range)]
    ranges += [SWITCH] if annotation is bool else []
    ranges += [FUNCTION] if get_origin(annotation) in (Callable, type) else []
    return ranges[0].check(name, value) if ranges else value
