"""What the demos and benchmarks share: problems, peers, comparisons, the planner."""
