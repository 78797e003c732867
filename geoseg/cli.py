"""The `geoseg` command: parsing and error display only."""

import argparse
import atexit
import gc
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from geoseg import __version__, options
from geoseg.arguments import parse_options, summary
from geoseg.errors import InputError, is_out_of_memory
from geoseg.options import depth

# A command has its options and its function. A group has its summary and its commands.
_COMMANDS: dict[str, tuple[Any, Any]] = {
    "train": (options.TrainOptions, "geoseg.train:train"),
    "predict": (options.PredictOptions, "geoseg.predict:predict"),
    "evaluate": (options.EvaluateOptions, "geoseg.evaluate:evaluate"),
    "tune": (options.TuneOptions, "geoseg.tune:tune"),
    "info": (options.InfoOptions, "geoseg.info:info"),
    "map": (options.MapOptions, "geoseg.maps:make_map"),
    "objects": (options.ObjectsOptions, "geoseg.objects:find_objects"),
    "depth": (
        "Make points, depth and boxes from cameras.",
        {
            "stereo": (depth.StereoOptions, "geoseg.depth:stereo"),
            "complete": (depth.CompleteOptions, "geoseg.depth:complete"),
            "lift": (depth.LiftOptions, "geoseg.depth:lift"),
            "paint": (depth.PaintOptions, "geoseg.depth:paint"),
            "boxes": (depth.BoxesOptions, "geoseg.depth:boxes"),
        },
    ),
}


def main(argv: Sequence[str] | None = None, command: str | None = None) -> None:
    """Run `geoseg COMMAND ...`, or `command` with `argv` as its arguments."""
    is_own_process = argv is None
    argv = [*filter(None, [command]), *(sys.argv[1:] if argv is None else argv)]
    try:
        _run_command(argv, is_own_process)
    except SystemExit as error:
        if is_own_process:
            atexit.register(_exit_without_teardown, int(error.code or 0))
        raise
    if is_own_process:
        atexit.register(_exit_without_teardown, 0)


def _run_command(argv: list[str], is_own_process: bool) -> None:
    name, entry = "geoseg", ("Semantic segmentation of LiDAR scans.", _COMMANDS)
    while isinstance(entry[1], dict):
        command = _chosen(name, *entry, argv[:1])
        name, entry, argv = f"{name} {command}", entry[1][command], argv[1:]
    try:
        values = parse_options(entry[0], name, argv)
        # torch loads only now, so that help and mistakes are answered at once.
        result = _import_job(entry[1], is_own_process)(**values)
        # Under torchrun, only the first process prints.
        if command in ("train", "evaluate") and os.environ.get("RANK", "0") == "0":
            _print_scores(result.scores if command == "train" else result)
        print(end="", flush=True)  # A failed write must change the exit status.
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(str(InputError(f"{error}; check the path, its permissions and the free space")))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _fail("out of memory; in training, lower --batch-size or --tile-points")
    except KeyboardInterrupt:
        _fail("interrupted; the files written so far are complete", status=130)


def _print_scores(scores: Any) -> None:
    import rich

    rich.print(scores.table())
    print(scores.summary())


def _import_job(name: str, is_own_process: bool) -> Callable[..., Any]:
    """Import `name`, and exempt the million objects that this creates from garbage collection."""
    if not is_own_process:
        return pkgutil.resolve_name(name)
    gc.disable()
    atexit.register(gc.unfreeze)  # At teardown, Triton reports frozen objects as leaks.
    try:
        return pkgutil.resolve_name(name)
    finally:
        gc.freeze()
        gc.enable()


def _exit_without_teardown(status: int) -> NoReturn:
    """Run the other exit handlers, and skip the second that freeing torch's modules takes."""
    atexit.unregister(_exit_without_teardown)
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):  # `_run_command` has reported it.
            stream.flush()
    os._exit(status)


def _fail(message: str, status: int = 1) -> NoReturn:
    for line in message.splitlines():
        print(f"geoseg: error: {line}", file=sys.stderr)
    sys.exit(status)


def _chosen(name: str, about: str, commands: Mapping[str, Any], argv: list[str]) -> str:
    parser = argparse.ArgumentParser(name, description=about)
    parser.add_argument("--version", action="version", version=__version__)
    choices = parser.add_subparsers(dest="command", required=True)
    for command, (first, _) in commands.items():
        choices.add_parser(command, help=first if isinstance(first, str) else summary(first))
    return parser.parse_args(argv).command
