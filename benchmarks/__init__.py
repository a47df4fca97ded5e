"""Time and peak memory of each part of the product: `python -m benchmarks --help`."""
