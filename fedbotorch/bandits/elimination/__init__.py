"""Private elimination: its `rules`, one real `peer`, and a simulated `run`."""
