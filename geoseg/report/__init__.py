"""Self-contained HTML pages on a training run, an evaluation or a study."""
