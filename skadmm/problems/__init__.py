"""Models as two ADMM blocks, with their duality gaps, working sets, polish and paths."""
