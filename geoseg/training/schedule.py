"""How far training has come, by the clock or by steps, and what follows from that."""

import math
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from geoseg.training.clock import ActiveClock

VALIDATIONS = 10

_WARM_UP = 0.05
_MOST_VALIDATION_SHARE = 0.08


@dataclass
class Position:
    """All that a schedule needs to go on after an interruption. Times are in seconds."""

    step: int = 0
    elapsed: float = 0.0
    validating: float = 0.0
    last_validation: float = 0.0
    mark: int = 0  # The tenths of the budget that were passed.


class Schedule:
    """A budget of `steps`, or else of `minutes` that include validation but no suspended time.

    Processes that train together must decide alike, so each reading of the clock goes through
    `agree`.
    """

    def __init__(
        self,
        minutes: float | None,
        steps: int | None,
        at: Position,
        agree: Callable[[float], float] = float,
    ) -> None:
        self.at, self._steps, self._seconds, self._agree = at, steps, 60 * (minutes or 0), agree
        self._clock = ActiveClock(at.elapsed)

    @property
    def progress(self) -> float:
        """From 0 to 1, leaving time for the last validation."""
        if self._steps is not None:
            return self.at.step / self._steps
        return min(1.0, (self.at.elapsed + self.at.last_validation) / self._seconds)

    def rate_factor(self) -> float:
        """A linear warm-up, then half a cosine."""
        progress = self.progress
        return min(1.0, 0.1 + progress / _WARM_UP) * (1 + math.cos(math.pi * progress)) / 2

    def advance(self, marks: Container[int] | None = None) -> bool:
        """Count a step, and say whether to validate: at the end, and at each affordable tenth.

        `marks` names the tenths instead, whatever they cost.
        """
        at = self.at
        at.step += 1
        self._read_clock()
        passed, at.mark = at.mark, max(at.mark, int(self.progress * VALIDATIONS))
        affordable = self._steps is not None or at.validating <= _MOST_VALIDATION_SHARE * at.elapsed
        if marks is not None:
            affordable = any(mark in marks for mark in range(passed + 1, at.mark + 1))
        return at.mark == VALIDATIONS or (at.mark > passed and affordable)

    @contextmanager
    def validating(self) -> Iterator[None]:
        start = self.at.elapsed
        yield
        self._read_clock()
        self.at.last_validation = self.at.elapsed - start
        self.at.validating += self.at.last_validation

    def _read_clock(self) -> None:
        self.at.elapsed = self._agree(self._clock.read_seconds())
