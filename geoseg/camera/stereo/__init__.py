"""Semi-global matching of rectified pairs."""
