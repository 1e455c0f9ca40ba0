//! The AD-CoT loss: uncertainty-weighted cross-entropy and KL fused with the output head, for burn.
