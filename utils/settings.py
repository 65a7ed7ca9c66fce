"""The ranges that an algorithm can declare for its settings, and the check that is made before the first step."""

import difflib
import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Annotated, Any, NamedTuple, get_args

import numpy as np
import torch


class Range(NamedTuple):
    """Annotates a setting. `convert` turns an accepted value, such as 1e5 or a NumPy number, into the plain type."""

    description: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = float
    kinds: Any = Real

    def check(self, name: str, value: Any) -> Any:
        if not (isinstance(value, self.kinds) and self.accepts(value)):
            raise ValueError(f"`{name}` must be {self.description}, got {value!r}.")
        return self.convert(value)


COUNT = Range("a whole number, 1 or more", lambda x: 1 <= x < math.inf and not x % 1, int)
WHOLE = Range("a whole number, 0 or more", lambda x: 0 <= x < math.inf and not x % 1, int)
SWITCH = Range("True or False", lambda x: x in (0, 1), bool, Integral | np.bool_)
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
    device = torch.device(name)
    if not torch.get_device_module(device).is_available():
        raise ValueError(f'`device` is "{device}", but PyTorch finds no such device here. Use device="cpu".')
    return device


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
            annotation = parameters[name].annotation
            options = get_args(annotation) if type(None) in get_args(annotation) else [annotation]
            ranges = [each for option in options for each in get_args(option) if isinstance(each, Range)]
            ranges += [SWITCH] if annotation is bool else []
            if ranges and not (value is None and type(None) in options):
                checked[name] = ranges[0].check(name, value)
        elif not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            guess = "".join(f" Did you mean `{close}`?" for close in difflib.get_close_matches(name, parameters, n=1))
            raise TypeError(f"The algorithm has no setting `{name}`.{guess} Its settings: {', '.join(parameters)}.")
    return checked


def fitted_warmups(algorithm: Callable[..., Any], steps: int) -> dict[str, int]:
    """The default of each `Warmup` setting, cut to half of the run."""
    warmups = [each for each in parameters_of(algorithm).values() if each.annotation == Warmup]
    return {each.name: min(each.default, steps // 2) for each in warmups if each.default is not each.empty}
