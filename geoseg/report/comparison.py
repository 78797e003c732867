"""The scores of several models on the same scans."""

import math
from typing import Any

from rich.table import Table
from rich.text import Text

from geoseg.metrics import Scores


class Comparison(dict[str, Scores]):
    """Each model's `Scores`, by its name as it was given."""

    def as_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {"models": {name: scores.as_dict() for name, scores in self.items()}}

    def format_rows(self) -> list[list[str]]:
        """Rows of a title and a value for each model. A class that a model lacks has a dash."""
        ious = [dict(zip(scores.names, scores.iou, strict=True)) for scores in self.values()]
        class_names = dict.fromkeys(name for iou in ious for name in iou)
        ratios = {f"IoU {n}": [iou.get(n, math.nan) for iou in ious] for n in class_names}
        ratios["mIoU"] = [scores.miou for scores in self.values()]
        ratios["frequency-weighted IoU"] = [scores.fwiou for scores in self.values()]
        ratios["overall accuracy"] = [scores.accuracy for scores in self.values()]
        rows = [
            [title, *("-" if math.isnan(value) else f"{value:.3f}" for value in values)]
            for title, values in ratios.items()
        ]
        return [*rows, ["scored points", *(f"{s.support.sum():,}" for s in self.values())]]

    def table(self) -> Table:
        """A column for each model, for `rich.print`."""
        table = Table("", box=None, pad_edge=False)
        for name in self:
            table.add_column(Text(name), justify="right", overflow="fold")
        for row in self.format_rows():
            table.add_row(*map(Text, row))
        return table

    def summary(self) -> str:
        """A line for each model."""
        return "\n".join(f"{name}: {scores.summary()}" for name, scores in self.items())
