//! Traits for vision-language models and text embedders.
