//! Answer questions about road scenes, citing the traffic rules behind each answer.

fn main() {}
