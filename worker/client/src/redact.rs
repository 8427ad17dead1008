//! Makes a server's words safe to store and print.

use base64::prelude::{BASE64_STANDARD, Engine};
use common::{Ending, ExposeSecret, Reply, Secrets};
use rustc_hash::FxHashSet;

/// Any run of this many bytes of a secret is hidden, as servers echo keys in part.
const FRAGMENT_BYTES: usize = 8;
const MARK: &str = "[redacted]";
const MAX_MESSAGE_CHARS: usize = 300;
const MAX_NAME_CHARS: usize = 100;
/// How much of a long message is looked at.
const MAX_READ_CHARS: usize = 4096;

/// Knows every secret so far: a reply may echo one that has since been rotated out.
#[derive(Default)]
pub struct Redactor {
    fragments: FxHashSet<[u8; FRAGMENT_BYTES]>,
    short_secrets: FxHashSet<String>,
}

impl Redactor {
    pub fn learn(&mut self, secrets: &Secrets) {
        // The first and last lines of a PEM file are ordinary words.
        let lines = secrets.values().flat_map(|secret| secret.expose_secret().lines());
        for secret in lines.map(str::trim).filter(|line| !line.starts_with("-----")) {
            let in_query: String =
                url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            // The password of `user:password`, or the token of `Bearer token`.
            let last_part = secret.rsplit([':', ' ']).next().unwrap_or(secret);
            for form in [secret, last_part, &in_query, &BASE64_STANDARD.encode(secret)] {
                if (1..FRAGMENT_BYTES).contains(&form.len()) {
                    self.short_secrets.insert(form.into());
                }
                self.fragments.extend(form.as_bytes().array_windows().copied());
            }
        }
    }

    /// Cleans all but the generated text, which answer checks need as it came.
    pub fn clean_reply(&self, reply: &mut Reply) {
        if let Ending::Failed(failure) = &mut reply.ending {
            failure.message = self.clean_message(&failure.message);
        }
        for name in [&mut reply.finish_reason, &mut reply.backend].into_iter().flatten() {
            *name = self.clean_name(name);
        }
    }

    /// Short keys stay: they are placeholders such as "none", which are also ordinary words.
    pub fn clean_text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.hide_fragments(&mut text);
        text
    }

    pub fn clean_message(&self, message: &str) -> String {
        self.one_line(message, MAX_MESSAGE_CHARS)
    }

    /// For a name that a server gave.
    pub fn clean_name(&self, name: &str) -> String {
        self.one_line(name, MAX_NAME_CHARS)
    }

    fn one_line(&self, text: &str, max_chars: usize) -> String {
        let mut line = String::with_capacity(text.len().min(max_chars));
        for char in text.chars().take(MAX_READ_CHARS) {
            if !char.is_whitespace() {
                line.extend(Some(char).filter(|&char| !is_invisible(char)));
            } else if !line.is_empty() && !line.ends_with(' ') {
                line.push(' ');
            }
        }
        line.truncate(line.trim_end().len());
        self.hide_fragments(&mut line);
        for secret in &self.short_secrets {
            hide_word(&mut line, secret);
        }
        if line.chars().nth(max_chars).is_some() {
            line = line.chars().take(max_chars - 1).chain(['…']).collect();
        }
        line
    }

    fn hide_fragments(&self, text: &mut String) {
        if self.fragments.is_empty() {
            return;
        }
        let mut clean = String::new();
        let mut hidden_until = 0;
        for (start, window) in text.as_bytes().array_windows().enumerate() {
            if self.fragments.contains(window) {
                let from = text.floor_char_boundary(start);
                if from > hidden_until || clean.is_empty() {
                    clean.extend([&text[hidden_until..from], MARK]);
                }
                hidden_until = text.ceil_char_boundary(start + FRAGMENT_BYTES);
            }
        }
        if hidden_until > 0 {
            *text = clean + &text[hidden_until..];
        }
    }
}

/// Control characters, and those that reorder or hide text in a terminal.
fn is_invisible(char: char) -> bool {
    char.is_control()
        || matches!(char, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn hide_word(line: &mut String, word: &str) {
    let stands_alone = |&start: &usize| {
        !line[..start].ends_with(char::is_alphanumeric)
            && !line[start + word.len()..].starts_with(char::is_alphanumeric)
    };
    let starts: Vec<_> = line.rmatch_indices(word).map(|(at, _)| at).filter(stands_alone).collect();
    for start in starts {
        line.replace_range(start..start + word.len(), MARK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cleaned(secret: &str, text: &str) -> String {
        let mut redactor = Redactor::default();
        redactor.learn(&Secrets::from([("key".into(), secret.into())]));
        redactor.one_line(text, MAX_MESSAGE_CHARS)
    }

    #[test]
    fn a_key_is_hidden_whole_in_part_and_encoded() {
        let key = "sk-a1b2c3/d4e5f6+g7h8";
        for echo in [key, &key[..10], &key[9..], "sk-a1b2c3%2Fd4e5f6%2Bg7h8", "sk-a1\0b2c3/d4"] {
            assert_eq!(cleaned(key, &format!("bad key é{echo}é.")), "bad key é[redacted]é.");
        }
        assert_eq!(
            cleaned("ann:pw1", "Basic YW5uOnB3MQ== is pw1"),
            "Basic [redacted] is [redacted]"
        );
    }

    #[test]
    fn a_short_key_is_hidden_only_as_a_word() {
        assert_eq!(cleaned("x", "key x exceeds max"), "key [redacted] exceeds max");
    }

    #[test]
    fn a_message_is_one_short_line_of_plain_text() {
        assert_eq!(cleaned("", " a\r\n\tb\x1b[31m\u{202e}c \n"), "a b[31mc");
        let long = cleaned("0123456789", &format!("{}0123456789", "é".repeat(295)));
        assert_eq!(long, format!("{}[red…", "é".repeat(295)));
    }
}
