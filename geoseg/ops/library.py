"""Register functions as `torch.library` ops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def define_op(
    name: str, fake: Callable[..., Any], *, capturable: bool = False
) -> Callable[[Function], Function]:
    """Like `torch.library.custom_op`, whose wrappers would add a sixth to a small call's time.

    Unless the op is `capturable`, `torch.compile` keeps it out of CUDA graphs.
    """
    tags = [torch.Tag.pt2_compliant_tag] + [torch.Tag.cudagraph_unsafe] * (not capturable)

    def decorate(function: Function) -> Function:
        schema = torch.library.infer_schema(function, mutates_args=())
        torch.library.define(name, schema, tags=tags)
        torch.library.impl(name, "default", torch.compiler.disable(function))
        torch.library.register_fake(name, fake)
        namespace, op = name.split("::")
        return cast(Function, getattr(getattr(torch.ops, namespace), op).default)

    return decorate


def fake_edges(like: Tensor, *_: object) -> Tensor:
    """The fake of an op that returns `[2, E]`, where E depends on the data."""
    return like.new_empty(2, torch.library.get_ctx().new_dynamic_size(), dtype=torch.long)


def is_tracing() -> bool:
    """Whether `torch.jit.trace` is recording. It keeps only the branches that its input takes."""
    return torch.jit.is_tracing()  # type: ignore[attr-defined]


def refuse_tracing(name: str) -> None:
    """Raise under `torch.jit.trace`, for code whose shapes depend on the values of its input."""
    if is_tracing():
        raise RuntimeError(
            f"torch.jit.trace would fix the cloud sizes in {name}; use torch.compile"
        )
