"""The objectives of the demo and of the benchmarks."""
