"""Private elimination: the `rules`, a real `peer`, and a simulated `run`."""
