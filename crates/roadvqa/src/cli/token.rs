//! The token that `serve` and `annotate` ask of their clients.

use std::io;
use std::net::SocketAddr;

use crate::output;

pub(crate) const ADVICE: &str = "check --listen and ROADVQA_TOKEN";

pub(crate) fn read() -> Option<String> {
    std::env::var("ROADVQA_TOKEN").ok().filter(|token| !token.is_empty())
}

/// Prints the page's address, without the token itself.
pub(crate) fn print_link(address: SocketAddr) -> io::Result<()> {
    writeln!(output::Stdout, "http://{address}/{}", if read().is_some() { "?token=…" } else { "" })
}
