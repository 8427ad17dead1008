//! One row's fields. They keep track of which were used, so that the rest can be named.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};

use common::plan::JsonObject;
use enum_map::EnumMap;
use serde_json::Value;

use super::parts::{Names, Part, Ranks};
use crate::files::{below, embedded, has_content, same_name, value_at};

pub struct Field<'r> {
    pub name: &'r str,
    pub value: &'r Value,
    ranks: Ranks,
    /// It is beside the prompt: inside the envelope, if the row has one.
    pub is_of_request: bool,
    is_used: Cell<bool>,
}

impl Field<'_> {
    pub fn is(&self, part: Part) -> bool {
        self.ranks[part].is_some() && has_content(self.value) && part.may_be(self.name, self.value)
    }

    pub fn mark_used(&self) {
        self.is_used.set(true);
    }
}

/// A part of a row, and the name or path at which it was found.
pub struct Found<'r> {
    pub name: &'r str,
    pub value: Cow<'r, Value>,
}

pub struct Fields<'r> {
    list: Vec<Field<'r>>,
    named: &'r EnumMap<Part, Vec<String>>,
    used_paths: RefCell<Vec<&'r str>>,
    /// The name of the field that holds the request.
    pub envelope: Option<&'r str>,
}

impl<'r> Fields<'r> {
    pub fn new(row: &'r mut JsonObject, names: &'r mut Names) -> Self {
        for (name, value) in row.iter_mut() {
            // Databases and CSV files keep objects as text.
            let may_be_object =
                |ranks: Ranks| ranks[Part::Envelope].or(ranks[Part::Extra]).is_some();
            if let Some(text) = value.as_str().filter(|text| text.starts_with('{'))
                && may_be_object(names.ranks(name))
                && let Some(object) = embedded(text)
            {
                *value = object;
            }
        }
        let (mut list, mut envelope) = (fields_of(row, names, ""), None);
        // A log's own `message` is less likely to be the prompt than its request's `messages`.
        let best = |fields: &[Field]| {
            fields.iter().filter_map(|it| it.ranks[Part::Prompt]).min().unwrap_or(u8::MAX)
        };
        let opened = list.iter().filter(|field| field.is(Part::Envelope)).find_map(|outer| {
            let inner = fields_of(outer.value.as_object()?, names, outer.name);
            (best(&inner) < best(&list)).then_some((outer.name, inner))
        });
        if let Some((name, inner)) = opened {
            list.retain(|field| field.name != name);
            for field in &mut list {
                field.is_of_request = false;
                // Around a request, a name such as `system` or `image` is the log's own.
                let kept =
                    [Part::Expected, Part::Reply, Part::ReplyTokens, Part::Limit, Part::Label];
                for (part, rank) in &mut field.ranks {
                    *rank = rank.filter(|_| kept.contains(&part) || !names.named[part].is_empty());
                }
            }
            list.splice(..0, inner);
            envelope = Some(name);
        }
        Self { list, named: &names.named, used_paths: RefCell::default(), envelope }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Field<'r>> {
        self.list.iter()
    }

    pub fn has(&self, part: Part) -> bool {
        self.unused(part).next().is_some()
    }

    /// Whether it has a field for this part, though that may be empty.
    pub fn has_place_for(&self, part: Part) -> bool {
        let is_on_path =
            |field: &Field| self.named[part].iter().any(|path| self.below(path, field).is_some());
        self.iter().any(|field| field.ranks[part].is_some() || is_on_path(field))
    }

    /// Whether it has a field of this name, or a value at this path.
    pub fn has_place_at(&self, path: &str) -> bool {
        self.iter().any(|field| {
            let nested = || value_at(field.value, self.below(path, field)?);
            same_name(field.name, path) || nested().is_some()
        })
    }

    fn unused(&self, part: Part) -> impl Iterator<Item = &Field<'r>> {
        self.iter().filter(move |field| !field.is_used.get() && field.is(part))
    }

    fn paths(&self, part: Part) -> impl Iterator<Item = &'r str> {
        let named = &self.named[part];
        let usual = part.paths().iter().copied().filter(|_| named.is_empty());
        named.iter().map(String::as_str).chain(usual)
    }

    /// The likeliest field for a part, used or not. It does not count as sent.
    pub fn peek(&self, part: Part) -> Option<Found<'r>> {
        let field = self.iter().filter(|it| it.is(part)).min_by_key(|field| field.ranks[part]);
        field.map(found).or_else(|| self.paths(part).find_map(|path| self.at(part, path)))
    }

    /// The likeliest field for a part among those not yet used.
    pub fn take(&self, part: Part) -> Option<Found<'r>> {
        if let Some(field) = self.unused(part).min_by_key(|field| field.ranks[part]) {
            field.mark_used();
            return Some(found(field));
        }
        let is_unused = |path: &&str| {
            !self.used_paths.borrow().contains(path)
                && !self.iter().any(|it| it.is_used.get() && self.below(path, it) == Some(""))
        };
        let found = self.paths(part).filter(is_unused).find_map(|path| self.at(part, path))?;
        self.used_paths.borrow_mut().push(found.name);
        Some(found)
    }

    pub fn take_all(&self, part: Part) -> impl Iterator<Item = Found<'r>> {
        std::iter::from_fn(move || self.take(part))
    }

    /// Marks the field with this name, or the value at this path, as used.
    pub fn mark_used(&self, path: &'r str) {
        self.used_paths.borrow_mut().push(path);
    }

    fn at(&self, part: Part, path: &'r str) -> Option<Found<'r>> {
        let value = self.iter().find_map(|it| value_at(it.value, self.below(path, it)?))?;
        (has_content(&value) && part.may_be(path, &value)).then_some(Found { name: path, value })
    }

    /// A path may name the envelope or not.
    fn below<'p>(&self, path: &'p str, field: &Field) -> Option<&'p str> {
        let inside = self.envelope.filter(|_| field.is_of_request).and_then(|it| below(path, it));
        below(inside.unwrap_or(path), field.name)
    }

    /// Calls `name` for each field that has content and was not used.
    pub fn name_unused(&self, mut name: impl FnMut(&str)) {
        let paths = self.used_paths.borrow();
        for field in self.iter().filter(|it| !it.is_used.get() && has_content(it.value)) {
            let used: Vec<_> = paths.iter().filter_map(|path| self.below(path, field)).collect();
            let is_batch_url = field.name == "url" && !field.is_of_request;
            if used.is_empty() && !field.is(Part::Label) && !is_batch_url {
                name(field.name);
            } else if let Some(inner) = field.value.as_object()
                && !used.is_empty()
                && !used.contains(&"")
                && field.name != "usage"
            {
                let is_used = |child: &str| used.iter().any(|path| below(path, child).is_some());
                let unused = inner.iter().filter(|(child, it)| has_content(it) && !is_used(child));
                unused.for_each(|(child, _)| name(&format!("{}.{child}", field.name)));
            }
        }
    }
}

fn found<'r>(field: &Field<'r>) -> Found<'r> {
    Found { name: field.name, value: Cow::Borrowed(field.value) }
}

fn fields_of<'r>(row: &'r JsonObject, names: &mut Names, envelope: &str) -> Vec<Field<'r>> {
    let field = |(name, value): (&'r String, &'r Value)| {
        let mut ranks = names.ranks(name);
        if !envelope.is_empty() && !names.named[Part::Prompt].is_empty() {
            let by_path = names.rank(Part::Prompt, &format!("{envelope}.{name}"));
            ranks[Part::Prompt] = ranks[Part::Prompt].or(by_path);
        }
        Field { name, value, ranks, is_of_request: true, is_used: Cell::new(false) }
    };
    row.iter().map(field).collect()
}
