//! `--set key=value`.

use serde_json::Value;
use toml::de::DeValue;

use crate::check::unknown_key;
use crate::document::{Document, to_json, value_at};
use crate::error::Error;
use crate::keys::Profile;
use crate::kind::Kind;
use crate::node::{Node, Result};
use crate::path::{KeyPath, Segment};
use crate::sensitive::{self, redact_name};
use crate::table::Declared;

/// The value that removes a key.
pub const UNSET: &str = "unset";
pub const HEADERS: &str = "headers";
const MAX_KEY_DEPTH: usize = 32;

/// Applies `key=value`. Errors name `flag`, or else the `--set`.
pub fn set(
    document: &mut Document,
    assignment: &str,
    flag: Option<&str>,
) -> std::result::Result<(), Error> {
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
    let root = Node::root(&document.root);
    split_key(key)
        .ok_or_else(|| root.error("a key is names joined by dots, such as load.rate"))
        .and_then(|words| find(&root, Profile::KIND, &words, &mut places))
        .map_err(|error| Error::new(format!("{}: {}", source(true), error.message)))?;
    if text.is_empty() {
        let advice = format!("the value is empty; to remove the key, set it to {UNSET}");
        return Err(Error::new(format!("{}: {advice}", source(false))));
    }
    for (path, kind) in places {
        // A table's keys are not yet checked, so any of its values could be a secret.
        let source = source(text.contains('{'));
        remove_other_cases(&mut document.root, &path);
        if text == UNSET {
            remove(&mut document.root, &path);
        } else {
            // Two overrides that conflict are an error, so only the profile's keys give way.
            for conflict in conflicting_keys(&path) {
                if !document.overridden.iter().any(|(set, _)| set.is_within(&conflict)) {
                    remove(&mut document.root, &conflict);
                }
            }
            clear_plain_parents(&mut document.root, &path);
            document.given.push(typed(text, kind));
            *value_at(&mut document.root, &path) = typed(text, kind);
        }
        document.overridden.push((path, source));
    }
    Ok(())
}

/// The keys beside `path` that cannot go with it.
fn conflicting_keys(path: &KeyPath) -> Vec<KeyPath> {
    let Profile { endpoint, load, request, .. } = Profile::empty();
    let (endpoint, request) = (endpoint.single(), request.single());
    let (level, account) = (&load.level, &endpoint.target.account);
    let price = &account.price;
    // Setting a key on the left removes the keys on the right.
    let rules: [(&[&Node], &[&Node]); _] = [
        (&[&level.rate], &[&level.concurrency, &load.think_time, &load.start]),
        (
            &[&level.concurrency],
            &[&level.rate, &load.arrivals, &load.burstiness, &load.max_in_flight],
        ),
        (&[&load.arrivals], &[&load.burstiness]),
        (&request.prompt_sources(), &request.prompt_sources()),
        (&request.account.key_sources(), &request.account.key_sources()),
        (&account.key_sources(), &account.key_sources()),
        (
            &[&price.rates.input, &price.rates.output],
            &[&price.per_hour, &price.file, &price.model, &price.allow],
        ),
    ];
    let table = path.parent();
    let is_this_key = |key: &&Node| {
        key.key() == path.last_key() && key.path.parent().last_key() == table.last_key()
    };
    let matching = rules.iter().filter(|(set, _)| set.iter().any(is_this_key));
    matching.flat_map(|(_, removed)| *removed).map(|key| table.key(key.key())).collect()
}

fn get<'a>(root: &'a Value, path: &KeyPath) -> Option<&'a Value> {
    path.0.iter().try_fold(root, |value, segment| match segment {
        Segment::Key(key) => value.get(key),
        Segment::Index(index) => value.get(index),
    })
}

/// A header's name is the same in any case.
fn remove_other_cases(root: &mut Value, path: &KeyPath) {
    let (table, name) = (path.parent(), path.last_key());
    if table.last_key() == HEADERS
        && get(root, &table).is_some()
        && let Value::Object(headers) = value_at(root, &table)
    {
        headers.retain(|other, _| other == name || !other.eq_ignore_ascii_case(name));
    }
}

fn remove(root: &mut Value, path: &KeyPath) {
    let (Some(_), Some(last)) = (get(root, path), path.0.last()) else { return };
    match (value_at(root, &path.parent()), last) {
        (Value::Object(table), Segment::Key(key)) => drop(table.shift_remove(key)),
        (Value::Array(items), Segment::Index(index)) => drop(items.remove(*index)),
        _ => {}
    }
}

/// Setting `output_tokens.min` replaces `output_tokens = 9` with a table.
fn clear_plain_parents(root: &mut Value, path: &KeyPath) {
    for (depth, segment) in path.0.iter().enumerate() {
        let parent = value_at(root, &KeyPath(path.0[..depth].into()));
        if matches!(segment, Segment::Key(_)) && !parent.is_object() {
            *parent = Value::Null;
        }
    }
}

/// Splits at the dots that are outside quotes.
fn split_key(key: &str) -> Option<Vec<String>> {
    let mut is_quoted = false;
    let words = key.split(|c| {
        is_quoted ^= c == '"';
        c == '.' && !is_quoted
    });
    let words: Vec<_> = words.map(|word| word.trim().trim_matches('"').to_owned()).collect();
    (words.len() <= MAX_KEY_DEPTH && !words.iter().any(String::is_empty)).then_some(words)
}

/// Collects every place that `words` names below `node`.
fn find(
    node: &Node,
    kind: Kind,
    words: &[String],
    places: &mut Vec<(KeyPath, Kind)>,
) -> Result<()> {
    let Some((word, rest)) = words.split_first() else {
        places.push((node.path.clone(), kind));
        return Ok(());
    };
    match kind {
        Kind::List(item, _) => {
            let (chosen, rest) = match select(node, word, *item)? {
                Selection::Named(items) => (items, rest),
                Selection::OnlyItem(item) => (vec![item], words),
            };
            chosen.iter().try_for_each(|chosen| find(chosen, *item, rest, places))
        }
        Kind::Percentiles => find(&node.child(&words.join(".")), Kind::Time, &[], places),
        _ => {
            let child = node.child(word);
            let child_kind = kind.of_key(word).ok_or_else(|| unknown_key(&child, kind))?;
            node.ensure(!is_set_whole(node), "is not written as a table: set it whole")?;
            find(&child, child_kind, rest, places)
        }
    }
}

/// Whether setting one key inside this value would throw away the rest of it.
fn is_set_whole(node: &Node) -> bool {
    let Profile { endpoint, request, .. } = Profile::empty();
    let (endpoint, request) = (endpoint.single(), request.single());
    let texts = [request.extras.body.key(), endpoint.custom.template.key(), request.dataset.key()];
    node.value.is_array() || (node.value.is_string() && texts.contains(&node.key()))
}

enum Selection<'a> {
    /// The word picked these items.
    Named(Vec<Node<'a>>),
    /// The word is a key of the list's one item.
    OnlyItem(Node<'a>),
}

fn select<'a>(list: &Node<'a>, word: &str, item: Kind) -> Result<Selection<'a>> {
    let mut items = list.items();
    if items.is_empty() {
        items.push(Node { value: &Value::Null, path: list.path.clone() });
    }
    let is_key = item.of_key(word).is_some();
    if is_key && items.len() == 1 {
        return Ok(Selection::OnlyItem(items.remove(0)));
    }
    if word == "*" {
        return Ok(Selection::Named(items));
    }
    let name_key = Profile::empty().request.single().name;
    let name_of = |item: &Node<'a>| item.value[name_key.key()].as_str();
    let by_name = items.iter().find(|item| name_of(item) == Some(word));
    if let Some(found) = by_name.or_else(|| items.get(word.parse::<usize>().ok()?)) {
        return Ok(Selection::Named(vec![found.clone()]));
    }
    let (path, last) = (&list.path, items.len() - 1);
    let names = items.iter().filter_map(name_of).take(10);
    let names: String = names.map(|name| format!("{name}, ")).collect();
    let choices = format!("{names}a number from 0 to {last}, or * for all");
    Err(if is_key {
        list.error(format!("say which one, as in {path}.0.{word}: {choices}"))
    } else if last == 0 && word.parse::<usize>().is_err() {
        unknown_key(&list.child(word), item)
    } else {
        list.error(format!("there is no {path} `{}`: use {choices}", redact_name(word)))
    })
}

/// The text as a TOML value where the key takes such a value, and else as a string.
fn typed(text: &str, kind: Kind) -> Value {
    let parsed = DeValue::parse(text).ok();
    let value = parsed.and_then(|value| to_json(value.get_ref(), &KeyPath::default()).ok());
    value.filter(|value| kind.accepts(value)).unwrap_or_else(|| text.into())
}
