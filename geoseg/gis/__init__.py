"""What maps and objects share: classified scans in one CRS, and vector files."""

from geoseg.extras import require_extra

require_extra("maps")
