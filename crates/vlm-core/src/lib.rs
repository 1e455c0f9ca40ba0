//! Run vision-language models and text embedders from their published checkpoints.
