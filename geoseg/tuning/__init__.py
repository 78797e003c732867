"""Optuna studies over training's options. `Objective` also serves a study of your own."""

from geoseg.tuning.objective import Objective

__all__ = ["Objective"]
