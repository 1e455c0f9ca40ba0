//! The crate through its public interface, with models that need no weights.

mod citing;
mod fakes;
mod reading;
mod searching;
mod storing;
mod updating;
