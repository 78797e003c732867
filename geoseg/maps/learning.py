"""Train the fill without labels: hide cells that were observed, and predict them."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss

from geoseg.errors import InputError
from geoseg.maps.estimate import Estimate
from geoseg.maps.holes import hidden, random_holes
from geoseg.maps.network import FillNetwork, features
from geoseg.maps.observation import Observation
from geoseg.maps.sheet import NO_CLASS, Window, classes_in
from geoseg.memory import reusing_memory
from geoseg.progress import note, progress_bar
from geoseg.training.muon import Muon
from geoseg.training.schedule import Position, Schedule

SIDE = 64

_BATCH, _HEIGHT_WEIGHT, _WEIGHT_DECAY = 12, 0.1, 0.05
_THINNED_SHARE, _THINNED_TO, _THINNED_TARGETS = 0.15, (0.01, 0.5), 0.25
_TUNING_RATE = 1e-3
_MOST_CROPS, _MOST_WINDOWS, _VALIDATION_BATCHES = 4000, 200, 10
_BLOCK, _HELD_OUT = 24, 5  # One block in five, of this side, is never a target in training.
_WHOLE = slice(None), slice(None)


@dataclass(frozen=True)
class Lesson:
    """A square `sheet` of `SIDE` cells. Where it shows nothing, the `truth` is to be predicted."""

    sheet: np.ndarray
    truth: np.ndarray
    ground: np.ndarray


Lessons = Callable[[np.random.Generator], Lesson]


def with_holes(lesson: Lesson, rng: np.random.Generator) -> Lesson:
    """The lesson turned or mirrored, with more of it hidden."""
    turns, step = int(rng.integers(4)), rng.choice([-1, 1])
    sheet, truth = (np.rot90(each[::step], turns) for each in (lesson.sheet, lesson.truth))
    holes = random_holes(sheet.shape, rng.uniform(0.1, 0.4), rng)
    if rng.random() < _THINNED_SHARE:  # As in a sparse scan, or on a fine grid.
        holes |= rng.random(holes.shape) > np.exp(rng.uniform(*np.log(_THINNED_TO)))
        truth = hidden(truth, rng.random(holes.shape) > _THINNED_TARGETS)
    return Lesson(np.ascontiguousarray(hidden(sheet, holes)), truth, lesson.ground)


def crops(observation: Observation, rng: np.random.Generator) -> list[tuple[Window, np.ndarray]]:
    """A bounded sample of squares in which classes meet."""
    windows, found = observation.windows(), []
    chosen = rng.permutation(len(windows))[:_MOST_WINDOWS]
    for window in (windows[number] for number in chosen):
        sheet = observation.read(outer := window.grown(SIDE))
        cells = np.argwhere(sheet[window.within(outer)]["class"] != NO_CLASS)
        count = min(_MOST_CROPS // len(chosen), -(-len(cells) // 100))
        for row, column in (rng.choice(cells, count) - SIDE // 2).tolist() if count else []:
            top, left = window.top + row, window.left + column
            crop = Window(top, left, top + SIDE, left + SIDE)
            if _has_borders(part := sheet[crop.within(outer)]):
                found.append((crop, part.copy()))
    return found


def adapt(network: FillNetwork, observation: Observation, minutes: float) -> FillNetwork:
    """The network trained further on a map, or as it was if that fills held-out blocks worse."""
    rng, lessons = np.random.default_rng(0), (list[Lesson](), list[Lesson]())
    for crop, sheet in crops(observation, rng):
        rows, columns = np.ogrid[crop.top : crop.bottom, crop.left : crop.right]
        held_out = (rows // _BLOCK * 2 + columns // _BLOCK) % _HELD_OUT == 0
        for some, untaught in zip(lessons, (held_out, ~held_out), strict=True):
            some.append(Lesson(sheet, hidden(sheet, untaught), observation.ground))
    taught, held = lessons
    if not taught:
        raise InputError("--learn needs places where two kept classes meet; drop it")
    checks = [
        _batch(lambda rng: held[rng.integers(len(held))], rng) for _ in range(_VALIDATION_BATCHES)
    ]
    trained, schedule = deepcopy(network), Schedule(minutes, None, Position())
    train(trained, lambda rng: taught[rng.integers(len(taught))], schedule, _TUNING_RATE)
    with torch.no_grad():
        before, after = (
            np.mean([_loss(each, batch).item() for batch in checks]) for each in (network, trained)
        )
    outcome = "keeping the trained network" if after < before else "keeping the network as it was"
    note(f"Loss on held-out cells: {before:.3f} before, {after:.3f} after; {outcome}")
    return trained if after < before else network


def train(network: FillNetwork, lessons: Lessons, schedule: Schedule, rate: float) -> None:
    rng, head = np.random.default_rng(1), set(network.head.parameters())
    inner = {weights for weights in network.parameters() if weights.dim() > 1} - head
    optimizers = [
        Muon([w for w in network.parameters() if w in inner], _WEIGHT_DECAY),
        torch.optim.AdamW([w for w in network.parameters() if w not in inner], weight_decay=0),
    ]
    network.train()
    with reusing_memory(), progress_bar() as bar:
        task = bar.add_task("Learning", total=1)
        while schedule.progress < 1:
            network.zero_grad()
            _loss(network, _batch(lessons, rng)).backward()
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = rate * schedule.rate_factor()
                optimizer.step()
            schedule.advance()
            bar.update(task, completed=schedule.progress)
    network.eval()


def _has_borders(sheet: np.ndarray) -> bool:
    return len(classes_in(sheet)) > 1


def _batch(lessons: Lessons, rng: np.random.Generator) -> list[tuple[Lesson, Estimate]]:
    batch: list[tuple[Lesson, Estimate]] = []
    while len(batch) < _BATCH:
        if _has_borders((lesson := with_holes(lessons(rng), rng)).sheet):
            batch.append((lesson, Estimate.interpolate(lesson.sheet, lesson.ground)))
    return batch


def _loss(network: FillNetwork, batch: Sequence[tuple[Lesson, Estimate]]) -> Tensor:
    def tensor(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(network.head.weight.device)

    counts = [len(estimate.present) for _, estimate in batch]
    x = [features(e, lesson.sheet, n, _WHOLE) for lesson, e in batch for n in range(len(e.present))]
    losses, total = [], 1e-9
    for changes, (lesson, estimate) in zip(
        network(tensor(np.array(x))).split(counts), batch, strict=True
    ):
        is_class = lesson.truth["class"] == estimate.present[:, None, None]
        scored = is_class.any(0) & (lesson.sheet["class"] == NO_CLASS)
        target = is_class[:, scored].argmax(0)
        changes = changes.flatten(2).index_select(2, tensor(np.flatnonzero(scored)))
        # As in mIoU, a narrow walkway counts for more than its area.
        weights = (np.bincount(target)[target] + 20).astype(np.float32) ** -0.25
        odds = changes[:, 0] + tensor(estimate.odds[:, scored])
        loss = cross_entropy(odds.T, tensor(target), reduction="none")
        error = (
            lesson.truth["surface"][scored]
            - estimate.heights[:, scored][target, range(len(target))]
        )
        raised = ~estimate.ground[target] & np.isfinite(error)
        rise = changes[:, 1].gather(0, tensor(target)[None])[0]
        misfit = smooth_l1_loss(rise, tensor(np.nan_to_num(error)), reduction="none")
        losses.append((loss + _HEIGHT_WEIGHT * misfit * tensor(raised)) @ tensor(weights))
        total += float(weights.sum())
    return torch.stack(losses).sum() / total
