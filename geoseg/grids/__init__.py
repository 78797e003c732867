"""Sparse grids, in memory and on disk, whose cost does not depend on the extent. No torch."""
