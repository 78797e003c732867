"""The training loop."""

import os
import time
from collections.abc import Container, Generator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch

from geoseg.data.sampler import TileSampler
from geoseg.inference import score
from geoseg.memory import reusing_memory
from geoseg.metrics import Scores
from geoseg.model_file import Model
from geoseg.training.averaging import WeightAverage
from geoseg.training.learner import Learner
from geoseg.training.loader import iter_batches
from geoseg.training.losses import weigh_classes
from geoseg.training.plan import Plan
from geoseg.training.schedule import VALIDATIONS, Position, Schedule
from geoseg.training.team import Team


@dataclass(frozen=True)
class Validation:
    step: int
    seconds: float
    learning_rate: float
    loss: float | None  # The mean since the last validation.
    points_per_second: float
    confusion: list[list[int]]

    def scores(self, names: list[str]) -> Scores:
        return Scores(names, np.array(self.confusion))


@dataclass
class _Totals:
    """Over all processes, but `pending`, which holds one's sums since the last validation."""

    points: float = 0.0
    pending: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])  # Loss, steps, points.


class Trainer:
    """Each step's tiles and random numbers follow from the seed and the step's number alone."""

    def __init__(self, plan: Plan, team: Team) -> None:
        self.plan, self.history, self.at = plan, list[Validation](), Position()
        self.progress, self._team, self._totals = 0.0, team, _Totals()
        self.scoring_seconds = 0.0  # Of the last validation.
        options, model = plan.options, plan.new_model()
        model.network.to(team.device)
        self._network, self._names = model.network, model.spec.classes.names
        self._sampler = TileSampler(
            plan.dataset.train, model.spec, options.seed, options.sparsest, options.augmentation
        )
        weights = weigh_classes(self._sampler.class_counts, options.class_weighting)
        self._average = WeightAverage(model)
        self._learner = Learner(
            model, weights, options.weight_decay, options.precision, team.size > 1
        )

    @property
    def best(self) -> Validation:
        return max(self.history, key=lambda validation: validation.scores(self._names).miou)

    @property
    def stalled(self) -> bool:
        patience = self.plan.options.patience
        if patience is None or not self.history:
            return False
        return len(self.history) - 1 - self.history.index(self.best) >= patience

    @property
    def point_count(self) -> float:
        """The thinned points trained on so far; since the last validation, only this process's."""
        return self._totals.points + self._totals.pending[2]

    @property
    def finished(self) -> bool:
        return self.at.mark == VALIDATIONS or self.stalled

    def steps(self, marks: Container[int] | None = None) -> Generator[Model | None, None, None]:
        """Train to the end. After each step, yield the model if it was just validated.

        `marks` are the tenths of the budget at which to validate, if not the usual ones.
        """
        options, team = self.plan.options, self._team
        schedule = Schedule(options.minutes, options.steps, self.at, team.largest)
        batches = iter_batches(
            self._load_batch,
            self.at.step,
            self._count_workers(),
            pin_memory=team.device.type == "cuda",
        )
        with reusing_memory(), closing(batches):
            while not self.finished:
                rate = self.plan.preset.learning_rate * schedule.rate_factor()
                self._learn(next(batches), rate)
                due, model = schedule.advance(marks), None
                self.progress = schedule.progress
                if due:
                    with schedule.validating():
                        model, confusion = self._validate()
                    self._record(model, rate, confusion)
                yield model

    def state(self) -> dict[str, Any]:
        """Every process must ask, since the sums that are pending pass to the leader."""
        pending = self._team.total(np.array(self._totals.pending))
        self._totals.pending = (pending * self._team.leads).tolist()
        return {
            "at": asdict(self.at),
            "totals": asdict(self._totals),
            "history": list(map(asdict, self.history)),
            "network": self._network.state_dict(),
            "optimizers": self._learner.state(),
            "average": self._average.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.at, self._totals = Position(**state["at"]), _Totals(**state["totals"])
        self._totals.pending = [value * self._team.leads for value in self._totals.pending]
        self.history = [Validation(**validation) for validation in state["history"]]
        self._network.load_state_dict(state["network"])
        self._learner.restore(state["optimizers"])
        self._average.restore(
            state["average"], lambda step: self._load_batch(step).to(self._team.device)
        )

    def _count_workers(self) -> int:
        """The processes that load batches. Without a GPU, the step itself needs every core."""
        if self._team.device.type == "cpu":
            return 0
        # torchrun sets one thread for each process, whatever the machine has.
        cpu_share = (os.cpu_count() or 1) // self._team.size if self._team.size > 1 else 0
        return max(torch.get_num_threads(), cpu_share) - 1

    def _load_batch(self, step: int) -> Batch:
        batch = self._sampler.batch(
            self.plan.preset.batch_size, step * self._team.size + self._team.rank
        )
        self.plan.dataset.release_pages(step)
        return self._network.precompute(batch)

    def _learn(self, batch: Batch, rate: float) -> None:
        seeds = np.random.SeedSequence([self.plan.options.seed, self.at.step, self._team.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        if (loss := self._learner.step(batch, rate)) is not None:
            self._average.update(batch, self.at.step)
            sums = zip(self._totals.pending, (loss, 1, batch.num_nodes), strict=True)
            self._totals.pending = [old + new for old, new in sums]

    def _validate(self) -> tuple[Model, np.ndarray]:
        """The processes score one model, and share the scans."""
        team, model = self._team, self._average.model()
        team.copy_leaders(model.network.buffers())
        start = time.perf_counter()
        scores = score(model, self.plan.dataset.val[team.rank :: team.size])
        self.scoring_seconds = time.perf_counter() - start
        return model, team.total(scores.confusion)

    def _record(self, model: Model, rate: float, confusion: np.ndarray) -> None:
        at, (loss, steps, points) = (
            self.at,
            self._team.total(np.array(self._totals.pending)).tolist(),
        )
        self._totals = _Totals(self._totals.points + points)
        speed = self._totals.points / (at.elapsed - at.validating)
        mean_loss = loss / steps if steps else None
        self.history.append(
            Validation(at.step, at.elapsed, rate, mean_loss, speed, confusion.tolist())
        )
        model.training = {"step": at.step, "validation": Scores(self._names, confusion).as_dict()}
