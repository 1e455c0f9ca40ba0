//! Transformer operations on burn, with tuned CPU kernels.
