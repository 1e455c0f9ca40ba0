//! Scores for visual question answering and captioning.
