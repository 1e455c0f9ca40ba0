//! One module for each subcommand.

pub(crate) mod ask;
pub(crate) mod data;
pub(crate) mod eval;
pub(crate) mod index;
pub(crate) mod score;
pub(crate) mod search;
