"""``½‖Ku − f‖² + weight · ‖Du‖`` for signals and images, with x-steps of near-linear cost."""
