"""How many labels stay the same when a real scan is cut, shuffled, moved or in other units."""

import argparse
import tempfile
from pathlib import Path

import laspy
import numpy as np

from benchmarks import variants
from benchmarks.inputs import data_folder
from geoseg import io
from geoseg.metrics import Scores, confusion_matrix
from geoseg.model_file import Model
from geoseg.options import BUNDLED_MODEL
from geoseg.predict import predict

_SCANS = ("test/village_coclico_ref.laz", "test/crop_1.laz", "train/bat.laz", "test/corse.laz")
_CRS = "EPSG:2154"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.seams", description=__doc__)
    parser.add_argument("--model", default=BUNDLED_MODEL)
    model = parser.parse_args().model
    rows = [_row(data_folder() / "airborne" / name, model) for name in _SCANS]
    for cells in [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print(f"| {' | '.join(cells)} |")


def _row(path: Path, model: str) -> dict[str, str]:
    las, classes = laspy.read(path), Model.load(model).spec.classes
    everything = np.arange(len(las))

    def labels(
        scan: laspy.LasData, parts: list[np.ndarray] | None = None, separate: bool = False
    ) -> np.ndarray:
        parts, found = parts or [everything], np.empty(len(las), np.int64)
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder) / f"{number}.laz" for number in range(len(parts))]
            for rows, part in zip(parts, paths, strict=True):
                variants.rewritten(scan, rows).write(part)
            out = Path(folder) / "out"
            copies = predict([*paths], model=model, out=out, separate=separate, keep="none")
            for rows, output in zip(parts, copies, strict=True):
                found[rows] = io.read(output).codes("classification")
        return found

    def miou(codes: np.ndarray) -> str:
        truth, found = (classes.encode(np.asarray(c)) for c in (las.classification, codes))
        return f"{Scores(classes.names, confusion_matrix(truth, found, len(classes))).miou:.3f}"

    whole, shifted = labels(las), labels(variants.shifted(las, (600_000, 6_000_000, 0)))
    others = {
        "Four files": labels(las, variants.quarters(las)),
        "Four, `--separate`": labels(las, variants.quarters(las), separate=True),
        "Shuffled": labels(las, [np.random.default_rng(0).permutation(everything)]),
        "Feet": labels(variants.in_feet(las)),
        "Degrees": labels(variants.in_degrees(las, _CRS)),
        "Shifted": shifted,
    }
    agreement = {name: f"{(codes == whole).mean():.2%}" for name, codes in others.items()}
    scores = " / ".join(map(miou, (whole, shifted, others["Degrees"])))
    return {"Scan": f"`{path.stem}`"} | agreement | {"mIoU: as is / shifted / degrees": scores}


if __name__ == "__main__":
    main()
