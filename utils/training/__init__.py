"""One run: the driver, its curves, its checkpoints and compilation."""
