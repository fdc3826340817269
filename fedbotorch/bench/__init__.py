"""The problems, tuners and comparisons that the demos and the `bench` commands run."""
