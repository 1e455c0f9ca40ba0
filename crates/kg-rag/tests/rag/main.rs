//! The crate through its public interface, with models that need no weights.

mod citing;
mod exporting;
mod fakes;
mod figures;
mod formats;
mod pdf;
mod reading;
mod searching;
mod storing;
mod updating;
