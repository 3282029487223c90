"""Design matrices, the ways to solve an x-step, and the thread policy."""
