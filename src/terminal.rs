//! Printing. Unlike `println!`, nothing here panics when the terminal or pipe has gone.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

/// A command's result, on standard output.
pub fn print(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", text.to_string().trim_end());
}

/// Anything else, on standard error. It may quote a file or a server, so control characters go.
pub fn say(text: impl Display) {
    let text = text.to_string().lines().map(common::plain).collect::<Vec<_>>().join("\n");
    let _ = writeln!(std::io::stderr(), "{}", text.trim_end());
}

pub fn complain(error: &anyhow::Error) {
    // Our errors already quote their causes.
    say(format_args!("error: {error}"));
}

pub fn wants_color() -> bool {
    std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
