//! `--set key=value`.

use serde_json::Value;
use toml::de::DeValue;

use crate::document::{Document, to_json, value_at};
use crate::error::Error;
use crate::keys::PROFILE;
use crate::kind::Kind;
use crate::node::{KeyPath, Node, Step};
use crate::sensitive::{self, quotable};

/// The value that removes a key.
const UNSET: &str = "unset";
const DEEPEST_KEY: usize = 32;

/// In a table of the first name, setting one of the keys takes the profile's rivals away.
const RIVALS: &[(&str, &[&str], &[&str])] = &[
    ("load", &["rate"], &["concurrency", "think_time", "start"]),
    ("load", &["concurrency"], &["rate", "arrivals", "burstiness", "max_in_flight"]),
    ("load", &["arrivals"], &["burstiness"]),
    ("request", PROMPT_KEYS, PROMPT_KEYS),
    ("request", API_KEY_KEYS, API_KEY_KEYS),
    ("endpoint", API_KEY_KEYS, API_KEY_KEYS),
    ("price", &["input", "output"], &["per_hour", "file", "model"]),
];
pub const PROMPT_KEYS: &[&str] = &["input_tokens", "prompt", "dataset"];
pub const API_KEY_KEYS: &[&str] = &["api_key_env", "api_key_file", "api_key"];

impl Document<'_> {
    /// Applies `key=value`. Errors name `flag`, or else the `--set`.
    pub fn set(&mut self, assignment: &str, flag: Option<&str>) -> Result<(), Error> {
        let Some((key, text)) = assignment.split_once('=') else {
            return Err(Error::new("--set takes key=value, such as --set load.rate=80"));
        };
        let text = text.trim();
        let source = |hide_value| match flag {
            Some(flag) => flag.to_owned(),
            None => {
                let safe = sensitive::safe_length("", assignment, hide_value).min(100);
                let safe = &assignment[..assignment.floor_char_boundary(safe)];
                format!("--set {safe}{}", if safe.len() < assignment.len() { "…" } else { "" })
            }
        };
        let mut places = Vec::new();
        split_key(key)
            .and_then(|words| find(&Node::root(&self.root), PROFILE, &words, &mut places))
            .map_err(|message| Error::new(format!("{}: {message}", source(true))))?;
        if text.is_empty() {
            let advice = format!("the value is empty; to remove the key, set it to {UNSET}");
            return Err(Error::new(format!("{}: {advice}", source(false))));
        }
        for (path, kind) in places {
            // A table's keys are not yet checked, so any of its values could be a secret.
            let source = source(text.contains('{'));
            if text == UNSET {
                self.remove(&path);
            } else {
                self.remove_rivals(&path);
                self.make_room(&path);
                *value_at(&mut self.root, &path) = typed(text, kind);
            }
            self.overridden.push((path, source));
        }
        Ok(())
    }

    fn get(&self, path: &KeyPath) -> Option<&Value> {
        path.0.iter().try_fold(&self.root, |value, step| match step {
            Step::Key(key) => value.get(key),
            Step::Index(index) => value.get(index),
        })
    }

    fn remove(&mut self, path: &KeyPath) {
        let (Some(_), Some((last, parent))) = (self.get(path), path.0.split_last()) else { return };
        match (value_at(&mut self.root, &KeyPath(parent.into())), last) {
            (Value::Object(table), Step::Key(key)) => drop(table.shift_remove(key)),
            (Value::Array(items), Step::Index(index)) => drop(items.remove(*index)),
            _ => {}
        }
    }

    fn remove_rivals(&mut self, path: &KeyPath) {
        let named =
            |path: &KeyPath| Node { value: &Value::Null, path: path.clone() }.key().to_owned();
        let parent = KeyPath(path.0[..path.0.len() - 1].into());
        let (table, key) = (named(&parent), named(path));
        let rules = RIVALS.iter().filter(|rule| rule.0 == table && rule.1.contains(&key.as_str()));
        for rival in rules.flat_map(|rule| rule.2).map(|rival| parent.key(rival)) {
            if !self.overridden.iter().any(|(set, _)| set.is_within(&rival)) {
                self.remove(&rival);
            }
        }
    }

    /// A plain value that is given keys becomes a table, as `output_tokens = 9` does with `.min`.
    fn make_room(&mut self, path: &KeyPath) {
        for (depth, step) in path.0.iter().enumerate() {
            let holder = value_at(&mut self.root, &KeyPath(path.0[..depth].into()));
            if matches!(step, Step::Key(_)) && !holder.is_object() {
                *holder = Value::Null;
            }
        }
    }
}

/// Splits at the dots that are outside quotes.
fn split_key(key: &str) -> Result<Vec<String>, String> {
    let mut is_quoted = false;
    let words = key.split(|c| {
        is_quoted ^= c == '"';
        c == '.' && !is_quoted
    });
    let words: Vec<_> = words.map(|word| word.trim().trim_matches('"').to_owned()).collect();
    if words.len() > DEEPEST_KEY || words.iter().any(String::is_empty) {
        return Err("a key is names joined by dots, such as load.rate".into());
    }
    Ok(words)
}

/// Collects every place that `words` names below `node`.
fn find(
    node: &Node,
    kind: Kind,
    words: &[String],
    places: &mut Vec<(KeyPath, Kind)>,
) -> Result<(), String> {
    let Some((word, rest)) = words.split_first() else {
        places.push((node.path.clone(), kind));
        return Ok(());
    };
    match kind {
        Kind::List(item, _) => {
            let (chosen, rest) = match choose(node, word, *item)? {
                Choice::Named(items) => (items, rest),
                Choice::TheOnly(item) => (vec![item], words),
            };
            chosen.iter().try_for_each(|chosen| find(chosen, *item, rest, places))
        }
        Kind::Percentiles => find(&node.at(&words.join(".")), Kind::Time, &[], places),
        _ => {
            let child = kind.of_key(word).ok_or_else(|| kind.explain_unknown(word))?;
            // Anything else would throw away what the text or list holds.
            let is_opaque = node.value.is_array()
                || (node.value.is_string()
                    && matches!(node.key(), "body" | "template" | "dataset"));
            if is_opaque {
                return Err(format!("`{}` is not written as a table: set it whole", node.key()));
            }
            find(&node.at(word), child, rest, places)
        }
    }
}

enum Choice<'a> {
    /// The word picked these items.
    Named(Vec<Node<'a>>),
    /// The word is a key of the list's one item.
    TheOnly(Node<'a>),
}

fn choose<'a>(list: &Node<'a>, word: &str, item: Kind) -> Result<Choice<'a>, String> {
    let mut items = list.items();
    if items.is_empty() {
        items.push(Node { value: &Value::Null, path: list.path.clone() });
    }
    let is_key = item.of_key(word).is_some();
    if is_key && items.len() == 1 {
        return Ok(Choice::TheOnly(items.remove(0)));
    }
    if word == "*" {
        return Ok(Choice::Named(items));
    }
    let by_name = items.iter().find(|item| item.value["name"] == word);
    if let Some(found) = by_name.or_else(|| items.get(word.parse::<usize>().ok()?)) {
        return Ok(Choice::Named(vec![found.clone()]));
    }
    let (list, last) = (&list.path, items.len() - 1);
    let names = items.iter().filter_map(|item| item.value["name"].as_str()).take(10);
    let names: String = names.map(|name| format!("{name}, ")).collect();
    let choices = format!("{names}a number from 0 to {last}, or * for all");
    Err(if is_key {
        format!("say which one, as in {list}.0.{word}: {choices}")
    } else if last == 0 && word.parse::<usize>().is_err() {
        item.explain_unknown(word)
    } else {
        format!("there is no {list} `{}`: use {choices}", quotable(word))
    })
}

/// The text as a TOML value where the key takes such a value, and else as a string.
fn typed(text: &str, kind: Kind) -> Value {
    let parsed = DeValue::parse(text).ok();
    let value = parsed.and_then(|value| to_json(value.get_ref(), &KeyPath::default()).ok());
    value.filter(|value| kind.admits(value)).unwrap_or_else(|| text.into())
}
