"""What a graph file says about its model, besides the graphs. The library judges the values."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from .._objective import is_keras_model
from ..errors import InputError

_NUMBERS, _TEXTS = ("mean", "std", "crop_pct"), ("interpolation", "crop_mode")
_FROM_THE_EXAMPLE = ("input_size",)


def _class_names(classes: Iterable[str]) -> list[str]:
    # A set has no order, and a mapping may go from names or to them.
    if isinstance(classes, str | bytes | Mapping | set) or not isinstance(classes, Iterable):
        raise InputError(f"classes must be a list of names, not {type(classes).__name__}")
    return [str(name.item() if isinstance(name, torch.Tensor) else name) for name in classes]


def _numbers(key: str, value: Any) -> list[float] | float:
    try:
        numbers = torch.as_tensor(value, dtype=torch.float64).flatten().tolist()
    except (TypeError, ValueError, RuntimeError):
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise InputError(f"preprocessing[{key!r}] must be finite numbers, not {value!r}")
    return numbers[0] if key == "crop_pct" and len(numbers) == 1 else numbers


def _preprocessing(given: Mapping[str, Any]) -> dict[str, Any]:
    numbers = {key: _numbers(key, given[key]) for key in _NUMBERS if given.get(key) is not None}
    # torchvision's InterpolationMode holds the name as its value.
    texts = {key: getattr(given.get(key), "value", given.get(key)) for key in _TEXTS}
    return numbers | {key: str(text) for key, text in texts.items() if text is not None}


def _check_keys(preprocessing: Mapping[str, Any]) -> None:
    if not isinstance(preprocessing, Mapping):
        raise InputError(f"preprocessing must be a dict, not {type(preprocessing).__name__}")
    known = (*_NUMBERS, *_TEXTS, *_FROM_THE_EXAMPLE)
    if unknown := [key for key in preprocessing if key not in known]:
        raise InputError(f"preprocessing has no key {unknown[0]!r}; there are {', '.join(known)}")


def describe(
    model: nn.Module, classes: Iterable[str] | None, preprocessing: Mapping[str, Any] | None
) -> dict[str, Any]:
    timm_config = getattr(model, "pretrained_cfg", None)
    if not isinstance(timm_config, Mapping):
        timm_config = {}
    own_name = model.name if is_keras_model(model) else timm_config.get("architecture")
    description: dict[str, Any] = {"name": own_name or type(model).__name__}
    if isinstance(head := timm_config.get("classifier"), str) and head:
        description["head"] = head
    if classes is not None:
        description["classes"] = _class_names(classes)
    if preprocessing is not None and preprocessing is not timm_config:
        _check_keys(preprocessing)
    chosen = _preprocessing(timm_config if preprocessing is None else preprocessing)
    return description | ({"preprocessing": chosen} if chosen else {})
