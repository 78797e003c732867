"""Weights in one safetensors file, with versioned settings as JSON. Opening one runs no code."""

import json
import operator
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from geoseg import __version__
from geoseg.errors import InputError

_MAX_SETTINGS_CHARACTERS = 1 << 24
# What reading and using a damaged safetensors file can raise.
DAMAGED_FILE_ERRORS = (
    safetensors.SafetensorError,
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class WeightsFile:
    """A kind of file, told by its metadata `key`. `what` and `remedy` word its errors.

    Files from `oldest_version`, if that is given, up to `version` can be opened.
    """

    key: str
    version: int
    what: str
    remedy: str
    oldest_version: int | None = None

    def to_bytes(self, network: nn.Module, **settings: Any) -> bytes:
        weights = {name: value.cpu() for name, value in network.state_dict().items()}
        header = {"format_version": self.version, "geoseg_version": __version__}
        settings = header | settings | {"weights_crc32": compute_checksum(weights)}
        return safetensors.torch.save(weights, {self.key: json.dumps(settings)})

    @contextmanager
    def opened(self, path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
        """The settings and the weights. If the block cannot use them, the file is refused."""
        if not path.is_file():
            raise InputError(f"{path}: there is no such {self.what} file; {self.remedy}")
        with self._report_damage(path), safetensors.safe_open(path, "pt") as file:
            if len(text := file.metadata()[self.key]) > _MAX_SETTINGS_CHARACTERS:
                raise InputError("its settings are too long")
            version = operator.index((settings := json.loads(text))["format_version"])
        if version > self.version:
            raise InputError(f"{path}: it was written by a newer geoseg; upgrade geoseg")
        if version < (self.oldest_version or self.version):
            raise InputError(f"{path}: it is from before the first release; train it again")
        with self._report_damage(path):
            # The tensors are memory-mapped, and are read only if the block accepts their shapes.
            yield settings, (weights := safetensors.torch.load_file(path))
            _check_values(weights, settings.get("weights_crc32"))

    @contextmanager
    def _report_damage(self, path: Path) -> Iterator[None]:
        try:
            yield
        except DAMAGED_FILE_ERRORS as error:
            cause = f" ({str(error).partition('; ')[0]})" if isinstance(error, InputError) else ""
            raise InputError(
                f"{path}: it is damaged or not a geoseg {self.what}{cause}; {self.remedy}"
            ) from error


def compute_checksum(tensors: Mapping[str, Tensor]) -> int:
    """The CRC-32 of the bytes of CPU `tensors`, in the order of their names."""
    checksum = 0
    for name in sorted(tensors):
        values = tensors[name].detach().contiguous().view(-1).view(torch.uint8)
        checksum = zlib.crc32(values.numpy().data, checksum)
    return checksum


def _check_values(weights: dict[str, Tensor], checksum: int | None) -> None:
    """Files of geoseg 0.1.0 have no `checksum`."""
    if checksum not in (None, compute_checksum(weights)):
        raise InputError("its weights do not match their checksum")
    floats = {name: value for name, value in weights.items() if value.is_floating_point()}
    if not all(value.isfinite().all() for value in floats.values()):
        raise InputError("a weight is not finite")
    if not any(value.any() for value in floats.values() if value.dim() > 1):
        raise InputError("all weights are zero")
    if any((value < 0).any() for name, value in floats.items() if name.endswith("running_var")):
        raise InputError("a variance is negative")
