//! One module for each subcommand.

pub(crate) mod annotate;
pub(crate) mod ask;
pub(crate) mod chat;
pub(crate) mod data;
pub(crate) mod eval;
pub(crate) mod generate;
pub(crate) mod index;
pub(crate) mod score;
pub(crate) mod search;
pub(crate) mod serve;
pub(crate) mod teach;
pub(crate) mod train;
pub(crate) mod watch;
