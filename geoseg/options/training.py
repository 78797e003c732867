"""The options of training and tuning."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from geoseg.options.base import ComputeOptions, check_choice, split_names

ModelName = Literal["edge_unet", "dgcnn", "pointnet"]
SizeName = Literal["small", "large"]
PrecisionName = Literal["auto", "float32", "bfloat16"]
FeatureName = Literal["intensity", "returns", "colour"]

DEFAULT_MINUTES = 10.0


@dataclass(kw_only=True)
class TrainOptions(ComputeOptions):
    """Train a model on labelled scans, and keep the best by validation mIoU.

    Args:
        data: A scan, a folder or pattern of scans, or a folder with train/ and perhaps val/.
            Without val/, a fifth of the area is held out. test/ is never read.
        out: The run folder, which receives model.safetensors and report.html. The same command
            resumes a run there that was cut short.
        classes: Class names with their codes, as in '{ground: [2], vegetation: [5, 4, 3]}'.
            Prediction writes the first code of each. Other codes give context but no loss or
            score. By default each code in the data is a class.
        model: The network: edge_unet (the default), dgcnn or pointnet.
        size: small suits a CPU and large a GPU; by default it follows the device. It sets the
            defaults of width, depth, k, tile_points, batch_size and learning_rate.
        start_from: Fine-tune this model file, run folder or geoseg:airborne. Its network, cell and
            features are kept, and so are its classes unless others are given.
        minutes: Time for the whole learning-rate schedule, validation included. By default 10.
        steps: Train for this many steps instead of for a time, even if minutes is given too.
        patience: Stop after this many validations in a row without a better mIoU.
        seed: Seeds the weights, tiles and augmentation.
        width: Channels of the network's first layers.
        depth: Blocks in a middle stage of edge_unet, EdgeConv layers of DGCNN, or layers before
            PointNet's global maximum.
        k: Neighbours of each point in edge_unet and DGCNN.
        cell: Edge of the thinning grid in metres. By default it follows the measured density.
        features: Point features to use, from intensity,returns,colour. By default, those that at
            least half of the training files have.
        tile_points: Thinned points in a tile.
        batch_size: Tiles in a step.
        learning_rate: The peak of the cosine schedule.
        weight_decay: Decoupled decay of the weight matrices.
        sparsest: A fifth of the training tiles keep a random share of their points, down to this.
        augmentation: Scales the shares of tiles that are spliced, thinned or draped over hills.
        class_weighting: A class's loss weight is its cell count to the power of minus this.
        precision: auto mixes in bfloat16 for dgcnn and pointnet on a GPU that has it, and is
            float32 elsewhere.
        tensorboard: Also log the metrics for TensorBoard.
        cache: The folder for prepared scans. By default, geoseg in the user's cache folder.
        overwrite: Replace a finished or a different run in the run folder.
    """

    data: str | Path
    out: str | Path
    classes: dict[str, list[int] | int] | None = None
    model: ModelName | None = None
    size: SizeName | None = None
    start_from: str | Path | None = None
    minutes: float | None = None
    steps: int | None = None
    patience: int | None = None
    seed: int = 0
    width: int | None = None
    depth: int | None = None
    k: int | None = None
    cell: float | None = None
    features: list[str] | str | None = None
    tile_points: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float = 0.05
    sparsest: float = 0.15
    augmentation: float = 1.0
    class_weighting: float = 0.75
    precision: PrecisionName = "auto"
    tensorboard: bool = False
    cache: str | Path | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.features, str):
            self.features = split_names(self.features) if self.features else []
        for name, kind in [
            (self.model, ModelName),
            (self.size, SizeName),
            (self.precision, PrecisionName),
            *((name, FeatureName) for name in self.features or []),
        ]:
            check_choice(name, kind)

    def get_minutes(self) -> float:
        """`minutes` or its default. With `steps`, it sets only the validation sample's size."""
        return self.minutes or DEFAULT_MINUTES


@dataclass(kw_only=True)
class TuneOptions(TrainOptions):
    """Tune training's options with Optuna, on validation mIoU.

    Args:
        out: The study's folder, which receives best.yaml, model.safetensors and report.html.
        minutes: The time of each trial that is not pruned.
        overwrite: Replace files there that are not from this study, or that were edited.
        trials: The study's total of finished trials. The same command resumes a study.
        space: A YAML file of ranges and choices, in place of the model's own search space. Options
            that you set to other than their default stay fixed.
        pareto: Also maximise inference speed, and report the Pareto front. No trial is pruned.
        workers: Processes that run trials at once. By default one for each GPU, or one.
        storage: A database URL, such as sqlite:///study.db or postgresql://user@host/database, in
            place of the journal file in the study's folder.
        study: The study's name in its storage.
    """

    trials: int = 20
    space: str | Path | None = None
    pareto: bool = False
    workers: int | None = None
    storage: str | None = field(default=None, repr=False)
    study: str = "geoseg"

    def training(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(TrainOptions)}
