"""SplitRL's names for its models."""

import re
from collections.abc import Collection

from perfcast.core.errors import InputError

_SUFFIX = re.compile(r"(_block_metrics(_batch\d+)?)?(_normalized)?$", re.IGNORECASE)
_KEEP_THE_REST = ("VGG", "MobileNetV", "InceptionV")
_DROP_THE_REST = ("AlexNet", "ResNet18")


def model_name(stem: str, *, reference: bool = False) -> str:
    """Return the name that lookup tables use for the model of a file: `vgg16_block_metrics_batch8` is VGG16.

    SplitRL drops all that follows `alexnet` or `resnet18`, so `resnet18_pruned` replaces ResNet18. Only
    `reference` does that.
    """
    name = _SUFFIX.sub("", stem) or stem
    for prefix in (*_KEEP_THE_REST, *_DROP_THE_REST):
        if name.lower().startswith(prefix.lower()):
            return prefix if reference and prefix in _DROP_THE_REST else prefix + name[len(prefix) :]
    return name


def pick_model(source: str, wanted: str | None, names: Collection[str]) -> str:
    """Return the one of `names` that is meant, in any letter case."""
    matches = [name for name in names if wanted is None or name.casefold() == wanted.strip().casefold()]
    if len(matches) != 1:
        fault = "it holds several models" if wanted is None else f"it has no model {wanted!r}"
        raise InputError(f"{source}: {fault}. Choose with --model from {', '.join([*names][:30])}.")
    return matches[0]
