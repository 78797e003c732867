"""The parts of training, which `geoseg.train` and `geoseg.tune` share."""
