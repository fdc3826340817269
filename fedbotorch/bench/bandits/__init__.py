"""The bandits' benchmarks: instances, real data, and comparisons of policies."""
