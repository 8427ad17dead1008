//! OpenTelemetry's GenAI spans, gathered into sessions by conversation, or else by trace.

use std::collections::{HashMap, HashSet};

use common::Micros;
use serde_json::Value;

use super::span::{Prompt, Span};
use crate::Error;
use crate::sessions::error::RowError;
use crate::sessions::groups::{Groups, Row, RowStore, RowWriter};
use crate::sessions::overlap::awaited;
use crate::sessions::place::Place;
use crate::sessions::record::Record;
use crate::sessions::rows::Rows;
use crate::sessions::tree::{Call, Hashed, Tree};
use crate::sessions::writer::Writer;

/// A row with one of these fields is a span, or holds some.
pub const SIGNS: [&str; 5] = ["spans", "resourceSpans", "resource_spans", "batches", "attributes"];
/// The lists that lead to OTLP's spans, as the collector, protobuf's own names and Tempo have them.
const NESTING: [&[&str]; 3] = [
    &["resourceSpans", "resource_spans", "batches"],
    &["scopeSpans", "scope_spans", "instrumentationLibrarySpans"],
    &["spans"],
];
/// The clocks of different processes disagree a little.
const SLACK: Micros = Micros::from_millis(1);

/// A call's span, without its attributes.
struct Kept {
    row: Row,
    trace: String,
    id: String,
    parent: String,
    time: common::Span,
}

pub struct Spans {
    file: RowWriter,
    calls: Vec<Kept>,
    /// By trace. Often only the agent's own span names it.
    conversations: HashMap<String, String>,
    /// Of each trace that came whole in one row: what it is called.
    names: HashMap<String, Option<String>>,
}

impl Spans {
    pub fn new() -> Result<Self, Error> {
        let (conversations, names) = Default::default();
        Ok(Self { file: RowWriter::new()?, calls: Vec::new(), conversations, names })
    }

    pub fn read(&mut self, mut rows: Rows, writer: &mut Writer) -> Result<(), Error> {
        while let Some((place, text)) = rows.next_row()? {
            let (spans, whole) = place.read(|| spans_in(text))?;
            let trace = whole.map(|name| {
                let key = format!("\0{}", self.names.len());
                self.names.insert(key.clone(), name);
                key
            });
            let is_alone = spans.len() == 1;
            for (position, span) in spans.into_iter().enumerate() {
                let within =
                    |cause: RowError| if is_alone { cause } else { cause.within("span", position) };
                let span = place.read(|| Span::new(span).map_err(within))?;
                self.keep(&place, trace.as_deref(), span, writer)?;
            }
        }
        Ok(())
    }

    fn keep(
        &mut self,
        place: &Place,
        whole: Option<&str>,
        span: Span,
        writer: &mut Writer,
    ) -> Result<(), Error> {
        if let Some(conversation) = span.conversation().filter(|_| whole.is_none()) {
            self.conversations.entry(span.trace.clone()).or_insert(conversation);
        }
        if !span.is_call() {
            writer.notes.add(place, "spans that are not calls to a model count only as time");
        } else if span.has_failed {
            writer.notes.add(place, "calls that failed are left out");
        } else {
            let text = place.read(|| Ok(serde_json::to_string(&span)?))?;
            let trace = whole.map_or(span.trace, String::from);
            let (row, id, parent) = (self.file.keep(place.clone(), &text)?, span.id, span.parent);
            self.calls.push(Kept { row, trace, id, parent, time: span.time });
        }
        Ok(())
    }

    pub fn finish(self, writer: &mut Writer) -> Result<(), Error> {
        let (file, mut sessions) = (self.file.finish()?, Groups::default());
        for call in &self.calls {
            let name = self.conversations.get(&call.trace).unwrap_or(&call.trace);
            sessions.add(Some(name.clone()), call);
        }
        for session in sessions.all() {
            let name = session.name.clone().unwrap_or_default();
            let name = self.names.get(&name).cloned().unwrap_or(Some(name));
            let tree = tree_of(&session.rows, &file, writer)?;
            writer.push(&session.rows[0].row.place, name, tree)?;
        }
        Ok(())
    }
}

/// A row's spans. If it is a whole session, also its name, which it may lack.
fn spans_in(row: &str) -> Result<(Vec<Value>, Option<Option<String>>), RowError> {
    let mut row: Record = serde_json::from_str(row)?;
    if row.0.contains_key("spans") {
        return Ok((row.list("spans")?, Some(row.id("session_id").or(row.id("trace_id")))));
    }
    let is_otlp = NESTING[0].iter().any(|name| row.0.contains_key(*name));
    let mut level = vec![Value::Object(row.0)];
    for names in NESTING.iter().filter(|_| is_otlp) {
        for outer in std::mem::take(&mut level) {
            let mut outer = Record::of(names[0], outer)?;
            for name in *names {
                level.extend(outer.list(name)?);
            }
        }
    }
    Ok((level, None))
}

fn tree_of<'a>(spans: &[&'a Kept], file: &RowStore, writer: &mut Writer) -> Result<Tree, Error> {
    // A framework and its model's client may each record a call, and an exporter may repeat one.
    // Some recorders also name as a parent the call that only came before.
    let ends: HashMap<_, _> = spans.iter().map(|it| ((&it.trace, &it.id), it.time.until)).collect();
    let wrapper_of = |span: &'a Kept| {
        let parent = (&span.trace, &span.parent);
        let end = *ends.get(&parent)?;
        (span.time.from < end && span.time.until <= end + SLACK).then_some(parent)
    };
    let wrappers: HashSet<_> = spans.iter().copied().filter_map(wrapper_of).collect();
    let mut seen = HashSet::new();
    let (mut spans, twins): (Vec<&Kept>, Vec<_>) = spans.iter().partition(|&&span| {
        let id = (&span.trace, &span.id);
        span.id.is_empty() || (!wrappers.contains(&id) && seen.insert((id, span.time.from)))
    });
    for twin in twins {
        writer
            .notes
            .add(&twin.row.place, "a span that repeats or wraps another call's is left out");
    }
    spans.sort_by_key(|span| span.time.from);
    let times: Vec<_> = spans.iter().map(|span| span.time).collect();

    let mut tree = Tree::default();
    for (kept, after) in spans.iter().zip(awaited(&times, SLACK)) {
        let ready = after.iter().map(|&earlier| times[earlier].until).max();
        let pause = kept.time.from - ready.unwrap_or(times[0].from);
        let (mut call, text) = (Call { after, pause, ..Call::default() }, file.text(&kept.row)?);
        kept.row.place.read(|| {
            let span: Span = serde_json::from_str(&text)?;
            let added = match span.request(&mut call, writer) {
                Ok(Some(Prompt::Messages(entries))) => tree.add_whole(call, entries),
                Ok(Some(Prompt::Tokens(tokens))) => {
                    writer
                        .notes
                        .add(&kept.row.place, "spans without messages are sent as generated text");
                    tree.add_hashed(call, Hashed { tokens, block_tokens: 64, ..Hashed::default() })
                }
                Ok(None) => Err(RowError::NoPrompt),
                Err(cause) => Err(cause),
            };
            added.map_err(|cause| RowError::InSpan { id: kept.id.clone(), cause: cause.into() })
        })?;
    }
    Ok(tree)
}
