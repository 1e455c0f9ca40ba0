//! Run a vision-language model over samples and report its scores.
