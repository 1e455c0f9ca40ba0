//! The crate through its public interface, with models that need no weights.

mod checking;
mod citing;
mod configuring;
mod exporting;
mod fakes;
mod figures;
mod formats;
mod pdf;
mod reading;
mod searching;
mod storing;
mod updating;
mod whole_rules;
