"""Flags and YAML files for a dataclass of options."""

import argparse
import dataclasses
import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import docstring_parser
import jsonargparse
import yaml

from geoseg.errors import InputError
from geoseg.options import flag

_BUDGET_OPTIONS = ("minutes", "steps")


class _Loader(yaml.SafeLoader):
    """Keys stay text, so that a class may be called `no` or `1`, and may not repeat."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        for key, value in node.value:
            if (name := self.construct_scalar(key)) in mapping:
                raise InputError(f"'{name}' is given twice; keep one")
            mapping[name] = self.construct_object(value, deep)
        return mapping


jsonargparse.set_loader("geoseg", lambda text: yaml.load(text, _Loader), (yaml.YAMLError,))


def read_yaml_file(path: str | Path) -> Any:
    """Parse the UTF-8 file at `path`. Errors quote none of it, since it may hold a password."""
    try:
        return yaml.load(Path(path).expanduser().read_text("utf-8-sig"), _Loader)
    except OSError as error:
        cause = f"{error.strerror}; check the path"
    except UnicodeError:
        cause = "it is not UTF-8; save it as UTF-8"
    except InputError as error:
        cause = str(error)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        position = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        cause = f"the YAML is invalid{position}; check the file's quotes, brackets and indentation"
    raise InputError(f"{path}: {cause}")


def summary(options: type) -> str | None:
    return docstring_parser.parse(options.__doc__ or "").short_description


def _rank(options: type, name: str) -> int:
    """A command's own options come before those that it shares."""
    declares = [name in inspect.get_annotations(base) for base in options.__mro__]
    return 0 if name == "out" else declares.index(True)


def parse_options(options: type, command: str, argv: Sequence[str]) -> dict[str, Any]:
    """The fields of `options` from `argv`, with help from the classes' docstrings.

    Flags override `--config` files wherever they stand, and a later file overrides an earlier one.
    """
    fields = {field.name: field for field in dataclasses.fields(options)}
    helps = {
        param.arg_name: " ".join((param.description or "").split())
        for base in options.__mro__[-2::-1]
        for param in docstring_parser.parse(base.__doc__ or "").params
    }
    parser = _make_parser(options, command, helps)
    flags = [word.partition("=")[0] for word in argv]
    for name in ("--keep", "--only"):  # Later flags win, which here would lose classes.
        if flags.count(name) > 1:
            raise InputError(f"{name} is given twice; list the codes once, as in {name} 9,17")
    try:
        given = parser.parse_args(list(argv), defaults=False).as_dict()
        given |= _resolve_repeated_flags(argv, flags, fields)
        layers = [_read_config(path, fields) for path in given.pop("config", [])]
        if given.get("inputs") == []:  # Without positional arguments, those of a file apply.
            layers.insert(0, {"inputs": given.pop("inputs")})
        parsed = parser.parse_object(_merge_layers([*layers, given]))
    except jsonargparse.ArgumentError as error:
        raise InputError(_describe_error(str(error), command, helps)) from None
    for name, field in fields.items():
        if field.default is dataclasses.MISSING and parsed[name] is None:
            raise InputError(f"{flag(name) if field.kw_only else name} is required. {helps[name]}")
    return {name: parsed[name] for name in fields}


def _resolve_repeated_flags(
    argv: Sequence[str], flags: list[str], fields: dict[str, dataclasses.Field[Any]]
) -> dict[str, list[str]]:
    """All values of each repeated flag that is `repeatable`. For the others, the last applies."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name, field in fields.items():
        if flags.count(flag(name)) > 1 and field.type is not bool:
            if field.metadata.get("repeatable"):
                parser.add_argument(flag(name), action="append")
            else:
                from geoseg.progress import note  # rich would slow down every --help.

                note(f"{flag(name)} is given more than once, and only its last value has an effect")
    return vars(parser.parse_known_args(argv)[0])


def _make_parser(options: type, command: str, helps: dict[str, str]) -> jsonargparse.ArgumentParser:
    parser = jsonargparse.ArgumentParser(
        prog=command,
        description=summary(options),
        parser_mode="geoseg",
        print_config=None,
        exit_on_error=False,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config", action="append", help="A YAML file of these options. Flags override it."
    )
    for field in sorted(dataclasses.fields(options), key=lambda field: _rank(options, field.name)):
        name = field.name
        text = helps[name]
        if name == "inputs":
            parser.add_argument(name, nargs="*", type=str, help=text)
        elif not field.kw_only:
            parser.add_argument(name, type=str, help=text).required = False  # A file may give it.
        elif field.type is bool:
            parser.add_argument(flag(name), action="store_true", help=text)
        elif field.default is dataclasses.MISSING:
            parser.add_argument(flag(name), type=str, help=f"{text} Required.")
        else:
            parser.add_argument(flag(name), type=field.type, default=field.default, help=text)
    return parser


def _read_config(path: str, fields: dict[str, dataclasses.Field[Any]]) -> dict[str, Any]:
    config = read_yaml_file(path) or {}
    if not isinstance(config, dict):
        raise InputError(f"{path}: it is not a mapping; give lines such as 'batch_size: 16'")
    for name, value in config.items():
        if name not in fields:
            key = re.split(r"[^\w-]", name)[0]  # A missing colon makes the value part of the key.
            raise InputError(f"{path}: '{key}' is not an option; see --help, and write - as _")
        if fields[name].type is bool and not isinstance(value, bool):
            raise InputError(f"{path}: {flag(name)} is not a boolean; give true or false")
    return config | ({"inputs": [config["inputs"]]} if type(config.get("inputs")) is str else {})


def _merge_layers(layers: list[dict[str, Any]]) -> dict[str, Any]:
    """Later values override earlier ones. `minutes` and `steps` count as one option."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if any(layer.get(name) is not None for name in _BUDGET_OPTIONS):
            merged = {name: value for name, value in merged.items() if name not in _BUDGET_OPTIONS}
        merged |= layer
    return merged


def _describe_error(message: str, command: str, helps: dict[str, str]) -> str:
    """One line from jsonargparse's `message`, without the value of a secret or misspelt option."""
    key, values = re.match(r'Parser key "(\w+)"', message), re.findall(r"Got value: (.*)", message)
    if key and key[1] in helps and values:
        value = "that value" if key[1] == "storage" else values[0]
        return f"{flag(key[1])} cannot be {value}. {helps[key[1]]}"
    if unknown := re.match(r"(?i)unrecognized arguments:(?:.*? )??(--[\w-]+)", message):
        message = f"{unknown[1]} is not an option"
    return f"{' '.join(message.split())}; see {command} --help"
