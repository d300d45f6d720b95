"""How time and memory grow when a job is ten times as large: `python -m benchmarks.growth`."""
