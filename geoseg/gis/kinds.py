"""What a class is, as far as its name tells."""

import re
from typing import Literal

Kind = Literal["vehicle", "person", "pole", "tree", "building", "item", "clutter", "ground"]

_GROUND = (
    "ground|terrain|earth|soil|sand|field|grass(land)?|lawn|verge|water|snow|road|street|lane|track"
    "|(side|cross)?walk(way)?|(foot)?path|pavement|parking|car park|asphalt|curb|kerb|^rail(way)?"
)
# The first match counts. A name's last word tells most: a bus lane is ground, a street light not.
_WORDS: list[tuple[Kind, str]] = [
    ("clutter", "(non|not|above|off) ?(ground|terrain)"),
    ("ground", rf"({_GROUND})s?( (surface|marking|area|lot|point)s?)?$"),
    ("clutter", "(low|medium) veg(etation)?|shrub|bush|hedge|wire|cable|power ?line|noise|outlier"),
    ("clutter", "^other|unclassified|never classified|unlabell?ed|art[ei]fact|clutter|exclusion"),
    ("vehicle", "vehicle|car|van"),
    ("person", "person|people|pedestrian|(bi|motor)?cyclist"),
    ("pole", "pole|post|(street|traffic)? ?light|lamp(post)?|sign"),
    ("item", "truck|bus|tram|train|bicycle|bike|motorcycle|tower|pylon|bench|furniture|trunk"),
    ("tree", "tree|forest|veg(etation)?|canopy"),
    ("building", "building|house|roof|facade"),
]


def kind_of(name: str) -> Kind | None:
    """None for all else that stands still, such as bridges and walls."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.sub(r"^other (?=\w)", "", " ".join(re.findall(r"[^\W_\d]+", spaced)))
    return next((kind for kind, some in _WORDS if re.search(rf"\b({some})(e?s)?\b", words)), None)
