//! Short pipelines to copy.
