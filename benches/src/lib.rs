//! Benchmarks, and the scripts that time other tools.
