//! Tells an object that only wraps a file's rows from one that is itself a row.

use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// The names of the lists that lead to the rows, each inside an item of the one before.
pub type Wrapper = &'static [&'static str];

const WRAPPERS: [Wrapper; 12] = [
    &["data"],
    &["rows"],
    &["instances"],
    &["examples"],
    &["records"],
    &["requests"],
    &["items"],
    &["results"],
    &["entries"],
    &["logs"],
    &["spans"],
    &["resourceSpans", "scopeSpans", "spans"],
];

/// Judges by the first object of `head`, which may end before that object does.
pub fn find(head: &[u8], is_row: impl Fn(&[String]) -> bool) -> Wrapper {
    let mut first = FirstObject::default();
    let _ = serde_json::Deserializer::from_slice(head).deserialize_map(&mut first);
    let wrapper = WRAPPERS.into_iter().find(|it| first.lists.iter().any(|name| name == it[0]));
    wrapper.filter(|_| !is_row(&first.names)).unwrap_or_default()
}

#[derive(Default)]
struct FirstObject {
    names: Vec<String>,
    /// The names of its lists, and of a value that the head ends in.
    lists: Vec<String>,
}

impl<'de> Visitor<'de> for &mut FirstObject {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            self.names.push(name.clone());
            self.lists.push(name);
            if !map.next_value::<&RawValue>()?.get().starts_with('[') {
                self.lists.pop();
            }
        }
        Ok(())
    }
}
