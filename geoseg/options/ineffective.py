"""Notes on options that were given, and that the inputs or other options leave without effect."""

from collections.abc import Mapping
from dataclasses import fields

from geoseg.options.base import Options, flag
from geoseg.progress import note


def note_ineffective_options(options: Options, reasons: Mapping[str, str]) -> None:
    """Name each option in `reasons` that `options` has with another value than its default."""
    for field in fields(options):
        if field.name in reasons and getattr(options, field.name) != field.default:
            note(f"{flag(field.name)} has no effect, since {reasons[field.name]}")
