"""Nested training state in one safetensors file, so that opening it runs no code."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from geoseg.errors import InputError, is_out_of_memory
from geoseg.weights_file import DAMAGED_FILE_ERRORS, compute_checksum

# Raise this, with a migration, when the state of `Trainer` changes.
FORMAT_VERSION = 1

_KEY = "geoseg_checkpoint"


def serialize_checkpoint(state: dict[str, Any]) -> bytes:
    """The content of a checkpoint file for `state`, which holds JSON values and tensors."""
    tensors: dict[str, Tensor] = {}

    def set_aside(tensor: Tensor) -> dict[str, str]:
        tensors[name := str(len(tensors))] = tensor.detach().cpu().contiguous()
        return {_KEY: name}

    text = json.dumps(state, default=set_aside)
    metadata = {_KEY: text, "format_version": str(FORMAT_VERSION)}
    return safetensors.torch.save(tensors, metadata | {"crc32": _compute_crc32(text, tensors)})


def load_checkpoint(path: Path) -> dict[str, Any]:
    """The state in the file at `path`. Raises `InputError` if it is damaged or too new."""
    with report_damage(path), safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
        if int(metadata["format_version"]) <= FORMAT_VERSION:
            tensors, text = safetensors.torch.load_file(path), metadata[_KEY]
            # geoseg 0.1.0 wrote no checksum.
            if metadata.get("crc32") not in (None, _compute_crc32(text, tensors)):
                raise ValueError("the content does not match crc32")

            def fetch(item: dict[str, Any]) -> Any:
                return tensors[item[_KEY]].clone() if item.keys() == {_KEY} else item

            return json.loads(text, object_hook=fetch)
    raise InputError(f"{path}: it was written by a newer geoseg; upgrade geoseg")


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Raise `InputError` if the block cannot use the checkpoint at `path`."""
    try:
        yield
    except DAMAGED_FILE_ERRORS as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{path}: it is damaged; delete it, and add --overwrite") from error


def _compute_crc32(text: str, tensors: dict[str, Tensor]) -> str:
    return str(zlib.crc32(text.encode(), compute_checksum(tensors)))
