//! Project chores: tests, lints, benchmarks and reference values.

fn main() {}
