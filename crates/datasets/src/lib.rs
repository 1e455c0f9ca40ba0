//! Read, write, check and split visual question answering datasets.
