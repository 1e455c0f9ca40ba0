//! The crate through its public interface, with models that need no weights.

mod checking;
mod citing;
mod configuring;
mod exporting;
mod fakes;
mod figures;
mod formats;
mod markup;
mod pages;
mod pdf;
mod reading;
mod searching;
mod sources;
mod storing;
mod updating;
mod whole_rules;
