//! One dimension of a grid: `--vary key=a,b`, or the lengths of prompts or replies.

use common::plan::Setting;
use toml::de::DeValue;

use crate::error::Error;
use crate::keys::Profile;
use crate::sensitive::{redact_name, safe_length};

const MAX_LABEL_CHARS: usize = 48;

/// Keys that change together, each with the same number of values.
#[derive(Clone, Debug)]
pub struct Dimension {
    pub(super) flag: &'static str,
    pub(super) keys: Vec<(String, Vec<String>)>,
}

/// Splits at each `separator` that is outside brackets and quoted text. A quote in the middle of a
/// bare word, as in "it's", is a letter.
fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0_u32);
    let (mut quote, mut is_escaped, mut previous) = (None, false, '=');
    for (at, c) in text.char_indices() {
        match (quote, c) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some('"'), '\\') => is_escaped = true,
            (Some(open), _) => quote = Some(open).filter(|&open| open != c),
            (None, '"' | '\'') if "=,;.[{:".contains(previous) => quote = Some(c),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) if c == separator && depth == 0 => {
                parts.push(text[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
        previous = if c.is_whitespace() { previous } else { c };
    }
    parts.push(text[start..].trim());
    parts
}

fn length_keys() -> [String; 2] {
    let request = Profile::empty().request.wildcard();
    [&request.input_tokens.path, &request.output_tokens.path].map(ToString::to_string)
}

/// A key without the words that say little, such as `temperature` for `request.body.temperature`.
fn short_name(key: &str) -> &str {
    let mut name = key;
    for noise in [&["endpoint.", "request.", "load."][..], &["*."], &["body."]] {
        name = noise.iter().find_map(|word| name.strip_prefix(word)).unwrap_or(name);
    }
    name
}

impl Dimension {
    /// Reads `key=a,b`, or `key=a,b; other=c,d` for keys that change together.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let mut keys = Vec::<(String, Vec<String>)>::new();
        for part in split(text, ';') {
            let Some((key, values)) = part.split_once('=') else {
                return Err(Error::new(
                    "--vary takes a key and its values, as in --vary request.body.temperature=0,1; \
                     put a value that holds a comma or a semicolon in quotes",
                ));
            };
            let (key, values) = (key.trim(), split(values, ','));
            let refuse = |problem| Error::new(format!("--vary {}: {problem}", redact_name(key)));
            if values.len() < 2 {
                return Err(refuse(
                    "give two values or more, with commas between; one takes --set",
                ));
            }
            if keys.first().is_some_and(|(_, first)| first.len() != values.len()) {
                return Err(refuse("keys that change together need as many values each"));
            }
            keys.push((key.into(), values.into_iter().map(Into::into).collect()));
        }
        Ok(Self { flag: "--vary", keys })
    }

    pub fn input_tokens(lengths: &[u32]) -> Self {
        let [key, _] = length_keys();
        Self::of_lengths("--lengths", key, lengths)
    }

    pub fn output_tokens(lengths: &[u32]) -> Self {
        let [_, key] = length_keys();
        Self::of_lengths("--output-lengths", key, lengths)
    }

    fn of_lengths(flag: &'static str, key: String, lengths: &[u32]) -> Self {
        Self { flag, keys: vec![(key, lengths.iter().map(u32::to_string).collect())] }
    }

    pub fn value_count(&self) -> usize {
        self.keys[0].1.len()
    }

    /// Its value number `place`, as `--set` takes it.
    pub fn assignments(&self, place: usize) -> impl Iterator<Item = String> {
        self.keys.iter().map(move |(key, values)| format!("{key}={}", values[place]))
    }

    pub(super) fn key(&self) -> &str {
        &self.keys[0].0
    }

    pub(super) fn short_name(&self) -> &str {
        short_name(self.key())
    }

    /// How a message names it.
    pub(super) fn source(&self) -> String {
        match self.flag {
            "--vary" => format!("--vary {}", redact_name(self.key())),
            flag => flag.into(),
        }
    }

    /// Whether it is the length of prompts, and whether it is that of replies.
    pub(super) fn sets_lengths(&self) -> [bool; 2] {
        length_keys().map(|key| self.keys.len() == 1 && short_name(&key) == self.short_name())
    }

    /// Whether a value may hold a secret, as far as can be told before it is resolved.
    pub(super) fn may_hold_a_secret(&self) -> bool {
        let mut all = (0..self.value_count()).flat_map(|place| self.assignments(place));
        all.any(|text| safe_length("", &text, text.contains('{')) < text.len())
    }

    /// Each value as it is shown: by its number if it is secret, or too long to tell from another.
    pub(super) fn settings(&self, name: &str, is_secret: bool) -> Vec<Setting> {
        let label = |text: &String| {
            let parsed = DeValue::parse(text).ok();
            let text = parsed.as_ref().and_then(|it| it.get_ref().as_str()).unwrap_or(text);
            let mut label: String = common::plain(text).chars().take(MAX_LABEL_CHARS).collect();
            label.extend((text.chars().count() > MAX_LABEL_CHARS).then_some('…'));
            label
        };
        let labels: Vec<_> = self.keys[0].1.iter().map(label).collect();
        let is_unclear =
            |(place, label): (usize, &String)| label.is_empty() || labels[..place].contains(label);
        let is_numbered = is_secret || labels.iter().enumerate().any(is_unclear);
        let is_length = self.sets_lengths().contains(&true);
        let setting = |(label, number): (&String, usize)| Setting {
            key: common::plain(name),
            value: if is_numbered { format!("#{number}") } else { label.clone() },
            tokens: label.parse().ok().filter(|_| is_length),
        };
        labels.iter().zip(1..).map(setting).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_a_value_do_not_split_it() {
        let text = r#"{min=1,max=2}, ["a,]","b"],"x\",y",'p,q',it's,that's"#;
        let values = ["{min=1,max=2}", r#"["a,]","b"]"#, r#""x\",y""#, "'p,q'", "it's", "that's"];
        assert_eq!(split(text, ','), values);
    }

    #[test]
    fn keys_that_change_together_need_as_many_values() {
        let both = Dimension::parse("endpoint.model=a,b; request.system='x;y',z").unwrap();
        let first: Vec<_> = both.assignments(0).collect();
        assert_eq!(first, ["endpoint.model=a", "request.system='x;y'"]);
        for text in ["", "model", "endpoint.model=a", "a=1,2; b=1,2,3", "a=1,2;"] {
            assert!(Dimension::parse(text).is_err(), "{text}");
        }
    }
}
