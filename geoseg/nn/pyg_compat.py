"""Let PyG 2.8 construct `MessagePassing` layers on Python 3.15."""

import sys
import typing
from typing import Any

from torch_geometric import inspector
from torch_geometric.nn import sequential


def patch_type_evaluation() -> None:
    """Replace PyG's `eval_type`, which calls `typing._eval_type` without `type_params`.

    That call is deprecated since Python 3.13, and raises `TypeError` since 3.15.
    """
    if sys.version_info >= (3, 13):
        inspector.eval_type = sequential.eval_type = _eval_type


def _eval_type(value: Any, _globals: dict[str, Any]) -> Any:
    annotation = typing.ForwardRef(value) if isinstance(value, str) else value
    return typing._eval_type(annotation, _globals, None, type_params=())  # type: ignore[attr-defined]
