//! What is wrong, where, and how to fix it, with no secret in the text.

use std::fmt::Display;
use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use crate::path::KeyPath;
use crate::sensitive;

/// A message for the user, possibly of several lines.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Characters of a long line that are shown on each side of the caret.
const CONTEXT_CHARS: usize = 80;

impl Error {
    pub(crate) fn new(message: impl Display) -> Self {
        let printable = |c: char| if c.is_control() && c != '\n' { ' ' } else { c };
        Self(message.to_string().chars().map(printable).collect())
    }

    /// `name:line:column: message`, then the line with a caret under `span`.
    pub(crate) fn in_text(name: &str, text: &str, span: Range<usize>, error: &KeyError) -> Self {
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let (earlier, rest) = text.split_at(line_start);
        let line = rest.lines().next().unwrap_or_default();
        let number = earlier.matches('\n').count() + 1;
        let column = text[line_start..start].chars().count() + 1;

        let safe_length = sensitive::safe_length(earlier, line, error.unknown_key);
        let (before, after) = line[..safe_length].split_at(safe_length.min(start - line_start));
        let before = match before.char_indices().nth_back(CONTEXT_CHARS) {
            Some((cut, _)) => format!("…{}", &before[cut..]),
            None => before.to_owned(),
        };
        let after = &after[..after.floor_char_boundary(CONTEXT_CHARS)];
        let is_cut = safe_length < line.len() || start - line_start + after.len() < line.len();
        let ellipsis = if is_cut { "…" } else { "" };
        let carets = "^".repeat(after[..after.floor_char_boundary(span.len())].width().max(1));
        let (gutter, indent) = (" ".repeat(number.to_string().len()), " ".repeat(before.width()));
        Self::new(format!(
            "{name}:{number}:{column}: {}\n {number} | {before}{after}{ellipsis}\n {gutter} | {indent}{carets}",
            error.message
        ))
    }
}

/// An error at a key, before it is traced to a line or a flag. Its message quotes no value that
/// could be a secret.
#[derive(Debug)]
pub(crate) struct KeyError {
    pub path: KeyPath,
    pub message: String,
    /// The key itself is unknown. Its value could be a secret, so it is not shown.
    pub unknown_key: bool,
}

impl KeyError {
    pub fn new(path: KeyPath, message: impl Display) -> Self {
        Self { path, message: message.to_string(), unknown_key: false }
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn closest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let word = word[..word.floor_char_boundary(100)].to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&word, name), name));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(likeness, _)| *likeness > 0.84).map(|(_, name)| name)
}
