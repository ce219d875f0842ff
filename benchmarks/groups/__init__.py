"""The benchmarks. Each group yields the rows of one table, its header first."""
