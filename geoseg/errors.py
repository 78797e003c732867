"""The errors that commands show as one line, without a traceback."""

import re

# What precedes a password, and the password. That may hold any character, even a space or an @.
# `Path` reduces a URL's two slashes to one.
_PASSWORD = re.compile(r"(://?[^\s:/]*:).*(?=@)|(password ?= ?)('[^']*'|[^\s&]*)", re.IGNORECASE)


class InputError(ValueError):
    """A file or option that cannot be used. The message gives the file, cause and remedy.

    Passwords in URLs are masked, whichever option or file they came from.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(_PASSWORD.sub(r"\1\2***", message))


class Diverged(InputError):
    """Training whose gradients are no longer finite."""


def is_out_of_memory(error: Exception) -> bool:
    """torch's CPU allocator, CUDA and cuBLAS raise plain runtime errors."""
    signs = "can't allocate memory", "out of memory", "ALLOC_FAILED"
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
