//! The formats of recorded sessions, and how to tell them apart.

mod aiperf;
mod bailian;
mod mooncake;
mod otel;
mod span;
mod weka;

use std::fmt;
use std::path::{Path, PathBuf};

use common::plan::{Input, Pacing, Plan};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::error::RowError;
use super::rows::Rows;
use super::writer::Writer;
use crate::Error;
use crate::error::quoted_list;
use crate::files::{FileName, Source};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Weka,
    Mooncake,
    Bailian,
    Aiperf,
    Otel,
}

/// The names of a row's fields.
#[derive(Default)]
struct Names {
    all: Vec<String>,
    /// Of those that hold a list of objects.
    lists: Vec<String>,
}

impl<'de> Visitor<'de> for &mut Names {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            self.all.push(name.clone());
            // What follows is nearly all of a Weka file, and says nothing more.
            if name == "requests" && self.has(&["block_size", "hash_id_scope"]) {
                break;
            }
            let items = map.next_value::<&RawValue>()?.get().strip_prefix('[');
            if items.is_some_and(|items| items.trim_start().starts_with('{')) {
                self.lists.push(name);
            }
        }
        Ok(())
    }
}

impl Names {
    fn of(row: &str) -> Self {
        let mut names = Self::default();
        let _ = serde_json::Deserializer::from_str(row).deserialize_map(&mut names);
        names
    }

    fn has(&self, wanted: &[&str]) -> bool {
        self.all.iter().any(|name| wanted.contains(&&**name))
    }

    fn format(&self) -> Option<Format> {
        let has_turns = self.lists.iter().any(|name| name == "turns");
        let signs = [
            (Format::Weka, self.has(&["requests"])),
            (Format::Otel, self.has(&otel::SIGNS)),
            (Format::Bailian, self.has(&["chat_id"]) && self.has(&["input_length"])),
            (Format::Aiperf, has_turns || self.has(&["orchestrator"])),
            (Format::Mooncake, self.has(&mooncake::INPUTS)),
            (Format::Aiperf, self.has(&["turns"]) && self.has(&["session_id"])),
        ];
        signs.into_iter().find_map(|(format, is_it)| is_it.then_some(format))
    }
}

pub fn read(files: &[PathBuf], writer: &mut Writer) -> Result<(), Error> {
    // A collector starts a new file whenever one is full, even in the middle of a trace.
    let mut spans = otel::Spans::new()?;
    for (path, number) in files.iter().zip(1..) {
        let source = Source::open(path)?;
        if !source.is_json() {
            let cause = "sessions are read from JSON, JSONL or Parquet; a table of requests goes in `trace`";
            return Err(source.file_name.error(cause));
        }
        let mut rows = Rows::new(source, number);
        let Some((place, first)) = rows.peek()? else { continue };
        let names = Names::of(first);
        let unknown = || place.error(RowError::UnknownFormat(quoted_list(&names.all)));
        match names.format().ok_or_else(unknown)? {
            Format::Weka => weka::read(rows, writer)?,
            Format::Mooncake => mooncake::read(rows, writer)?,
            Format::Bailian => bailian::read(rows, writer)?,
            Format::Aiperf => aiperf::read(rows, writer)?,
            Format::Otel => spans.read(rows, writer)?,
        }
    }
    spans.finish(writer)
}

/// Refuses a file of sessions that is given as a trace or a dataset, where it would be misread.
pub fn refuse_misplaced(plan: &Plan) -> Result<(), Error> {
    if let Pacing::Trace { trace, .. } = &plan.load.shape.pacing {
        refuse_as(&trace.path, "trace")?;
    }
    plan.requests.iter().try_for_each(|request| match &request.input {
        // Whoever names a column knows what the file holds.
        Input::Dataset(it) if it.prompt_column.is_none() => refuse_as(&it.path, "dataset"),
        _ => Ok(()),
    })
}

fn refuse_as(path: &Path, key: &str) -> Result<(), Error> {
    // A pipe can be read only once. Whatever else is wrong with the file, its own reader says.
    let source = path.is_file().then(|| Source::open(path).ok()).flatten();
    let Some(mut rows) = source.filter(Source::is_json).map(|it| Rows::new(it, 0)) else {
        return Ok(());
    };
    let Ok(Some((_, first))) = rows.peek() else { return Ok(()) };
    let names = Names::of(first);
    let starts_others =
        ["\"spawns\"", "\"forks\"", "\"messages\""].iter().any(|it| first.contains(it));
    let whose = match names.format() {
        Some(Format::Weka) if names.has(&["block_size", "hash_id_scope"]) => "Weka",
        Some(Format::Mooncake)
            if names.has(&["session_id"])
                && names.has(&["input_length", "text_input", "payload", "delay"]) =>
        {
            "Mooncake"
        }
        Some(Format::Bailian) if key == "dataset" => "Bailian",
        Some(Format::Otel)
            if key == "dataset" && !names.has(&["attributes"]) && first.contains("gen_ai.") =>
        {
            "OpenTelemetry"
        }
        Some(Format::Aiperf) if key == "trace" || (starts_others && names.has(&["session_id"])) => {
            "AIPerf"
        }
        _ => return Ok(()),
    };
    Err(FileName(path).error(format!(
        "these are recorded sessions in {whose}'s format, which `{key}` cannot play; give the file \
         as load.sessions or --sessions"
    )))
}
