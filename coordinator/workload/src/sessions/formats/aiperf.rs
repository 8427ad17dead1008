//! AIPerf's multi-turn and DAG files: sessions of `turns`, which may start one another.

use common::Micros;
use proto::conversation::Entry;
use proto::conversation::entry::Role;
use proto::turn::Input;
use proto::{Conversation, MAX_TURNS, TreeError};
use serde_json::{Value, json};

use super::mooncake::Pauses;
use crate::Error;
use crate::sessions::content;
use crate::sessions::error::RowError;
use crate::sessions::groups::{Groups, RowStore};
use crate::sessions::overlap::MAX_AWAITED;
use crate::sessions::place::Place;
use crate::sessions::record::{MILLISECOND, Record, id_of};
use crate::sessions::rows::Rows;
use crate::sessions::tree::{Call, History, Tree};
use crate::sessions::writer::Writer;

/// Each level takes room on the stack.
const MAX_DEPTH: usize = 200;

/// What a session's history holds.
#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    LiveReplies,
    RecordedReplies,
    /// Nothing: each turn is a whole prompt.
    WholePrompts,
}

/// One session of the file. A round of an orchestrator is a step with no call.
#[derive(Default)]
struct Script {
    mode: Mode,
    /// The sessions that start with it, and that it does not wait for.
    companions: Vec<String>,
    steps: Vec<Step>,
    /// How many times its steps are played.
    repeats: usize,
}

struct Step {
    place: Place,
    pause: Micros,
    call: Option<(Call, Vec<Entry>)>,
    branches: Vec<Branch>,
}

struct Branch {
    child: String,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It has no history, and the step at this position waits for it.
    Spawn { join_at: usize },
    /// It inherits the history.
    Fork { is_background: bool },
}

/// Where a session, or its next step, begins.
#[derive(Clone, Default)]
struct Start {
    after: Vec<usize>,
    history: History,
    pause: Micros,
}

pub fn read(rows: Rows, writer: &mut Writer) -> Result<(), Error> {
    let (groups, kept) = rows.grouped_by("session_id")?;
    let count = groups.all().len();
    let mut reader =
        Reader { groups: &groups, kept, writer, is_played: vec![false; count], open: Vec::new() };
    let mut is_child = vec![false; count];
    for session in 0..count {
        let Script { companions, steps, .. } = reader.script(session)?;
        let place = &groups.all()[session].rows[0].place;
        let branches =
            steps.iter().flat_map(|it| it.branches.iter().map(|b| (&it.place, &b.child)));
        for (place, child) in companions.iter().map(|child| (place, child)).chain(branches) {
            is_child[reader.find(place, child)?] = true;
        }
    }
    // Whatever no root reaches is in a circle or below one, which playing it shows.
    let (children, roots): (Vec<_>, Vec<_>) = (0..count).partition(|&session| is_child[session]);
    for session in roots.into_iter().chain(children) {
        if !reader.is_played[session] {
            let (group, mut tree) = (&groups.all()[session], Tree::default());
            reader.play(session, Start::default(), &mut tree)?;
            reader.writer.push(&group.rows[0].place, group.name.clone(), tree)?;
        }
    }
    Ok(())
}

struct Reader<'a, 'w> {
    groups: &'a Groups,
    kept: RowStore,
    writer: &'a mut Writer<'w>,
    is_played: Vec<bool>,
    /// The sessions that lead to the one being played.
    open: Vec<usize>,
}

impl Reader<'_, '_> {
    fn find(&self, place: &Place, child: &str) -> Result<usize, Error> {
        self.groups.position(child).ok_or_else(|| place.error(RowError::NoChild(child.into())))
    }

    /// Adds a session and all that it starts. Gives the calls with which it ends.
    fn play(&mut self, session: usize, start: Start, tree: &mut Tree) -> Result<Vec<usize>, Error> {
        let group = &self.groups.all()[session];
        let place = &group.rows[0].place;
        if self.open.contains(&session) {
            return Err(place.error(RowError::Cycle(group.name.clone().unwrap_or_default())));
        } else if self.open.len() == MAX_DEPTH {
            return Err(place.error(RowError::TooDeep(MAX_DEPTH)));
        }
        self.open.push(session);
        self.is_played[session] = true;
        let (script, mut next) = (self.script(session)?, start);
        for child in &script.companions {
            let start = Start { history: History::None, ..next.clone() };
            self.play(self.find(place, child)?, start, tree)?;
        }
        let mut joins = vec![Vec::new(); script.steps.len() + 1];
        for (position, step) in (0..script.repeats).flat_map(|_| script.steps.iter().enumerate()) {
            next.pause += step.pause;
            if let Some((call, entries)) = &step.call {
                let added = step.place.read(|| add(tree, script.mode, &next, call, entries))?;
                let history = match script.mode {
                    Mode::LiveReplies => History::Reply(added),
                    _ => History::Prompt(added),
                };
                next = Start { after: vec![added], history, pause: Micros::ZERO };
            }
            for Branch { child, kind } in &step.branches {
                let (history, join_at) = match *kind {
                    Kind::Spawn { join_at } => (History::None, Some(join_at)),
                    Kind::Fork { is_background } => {
                        (next.history, (!is_background).then_some(position + 1))
                    }
                };
                let start = Start { history, ..next.clone() };
                let ends = self.play(self.find(&step.place, child)?, start, tree)?;
                join_at.into_iter().for_each(|join_at| joins[join_at].extend(&ends));
            }
            if step.call.is_none() {
                next = Start::default();
            }
            next.after.append(&mut joins[position + 1]);
            next.after.truncate(MAX_AWAITED);
        }
        self.open.pop();
        Ok(next.after)
    }

    /// Rows with the same `session_id` are one session.
    fn script(&mut self, session: usize) -> Result<Script, Error> {
        let group = &self.groups.all()[session];
        let (mut reader, first) = (ScriptReader::new(self.writer), &group.rows[0].place);
        for row in &group.rows {
            let text = self.kept.text(row)?;
            row.place.read(|| reader.row(&row.place, serde_json::from_str(&text)?))?;
        }
        if let (true, [_, second, ..]) = (reader.is_dag, &group.rows[..]) {
            let id = group.name.clone().unwrap_or_default();
            return Err(second.place.error(RowError::Repeated { id, line: first.line }));
        }
        first.read(|| reader.finish())
    }
}

fn add(
    tree: &mut Tree,
    mode: Mode,
    start: &Start,
    call: &Call,
    entries: &[Entry],
) -> Result<usize, RowError> {
    let (after, entries) = (start.after.clone(), entries.to_vec());
    let mut call = Call { after, pause: start.pause, extras: call.extras.clone(), ..*call };
    if mode == Mode::WholePrompts {
        return tree.add_whole(call, entries);
    }
    let history = match start.history {
        // It brings the recorded reply.
        History::Reply(earlier) if entries[0].role() == Role::Assistant => History::Prompt(earlier),
        history => history,
    };
    if let Some(earlier) = history.call().filter(|_| call.extras.tools_json.is_empty()) {
        call.extras.tools_json = tree.tools_of(earlier).into();
    }
    tree.add(call, history, Input::Conversation(Conversation { entries }))
}

struct ScriptReader<'a, 'w> {
    writer: &'a mut Writer<'w>,
    script: Script,
    pauses: Pauses,
    /// A system prompt or a recorded reply, which goes with the next turn, and the pauses so far.
    pending: (Vec<Entry>, Micros),
    is_dag: bool,
}

impl<'a, 'w> ScriptReader<'a, 'w> {
    fn new(writer: &'a mut Writer<'w>) -> Self {
        let script = Script { repeats: 1, ..Script::default() };
        Self {
            writer,
            script,
            pauses: Pauses::default(),
            pending: Default::default(),
            is_dag: false,
        }
    }

    fn row(&mut self, place: &Place, mut fields: Record) -> Result<(), RowError> {
        self.script.mode = match fields.text("context_mode").map(|it| it.to_lowercase()).as_deref()
        {
            None | Some("deltas_without_responses") => Mode::LiveReplies,
            Some("deltas_with_responses") => Mode::RecordedReplies,
            Some("message_array_with_responses") => Mode::WholePrompts,
            Some(found) => {
                let wanted = "deltas_without_responses, deltas_with_responses or message_array_with_responses";
                return Err(RowError::Wrong { name: "context_mode", wanted, found: found.into() });
            }
        };
        self.script.companions.extend(fields.list("pre_session_spawns")?.iter().map(id_of));
        if is_true(fields.take("orchestrator")) {
            self.rounds(place, &mut fields)?;
        } else {
            for (position, turn) in fields.list("turns")?.into_iter().enumerate() {
                let read = Record::of("turns", turn).and_then(|turn| self.turn(place, turn));
                read.map_err(|cause| cause.within("turn", position))?;
            }
        }
        fields.skip(&["session_id", "type"]);
        self.writer.notes.left_over(&fields);
        Ok(())
    }

    fn rounds(&mut self, place: &Place, fields: &mut Record) -> Result<(), RowError> {
        self.is_dag = true;
        let pause = fields.time("think_time_ms", MILLISECOND)?.unwrap_or_default();
        let mut rounds = Vec::new();
        if fields.0.get("rounds").is_some_and(Value::is_array) {
            for round in fields.list("rounds")? {
                let mut round = Record::of("rounds", round)?;
                let pause = round.time("think_time_ms", MILLISECOND)?.unwrap_or(pause);
                rounds.push((pause, round.list("spawns")?));
                self.writer.notes.left_over(&round);
            }
        } else {
            self.script.repeats = fields.count("rounds")?.unwrap_or(1);
            rounds.push((pause, fields.list("spawns")?));
        }
        if self.script.repeats > MAX_TURNS {
            return Err(TreeError::TooManyTurns(self.script.repeats).into());
        }
        for (pause, children) in rounds {
            if children.is_empty() {
                return Err(RowError::Missing("spawns"));
            }
            let kind = Kind::Spawn { join_at: self.script.steps.len() + 1 };
            let branches = children.iter().map(|it| Branch { child: id_of(it), kind }).collect();
            self.script.steps.push(Step { place: place.clone(), pause, call: None, branches });
        }
        Ok(())
    }

    fn turn(&mut self, place: &Place, mut fields: Record) -> Result<(), RowError> {
        let ((pause, pauses_from_send), is_dag) =
            (self.pauses.next(&mut fields)?, fields.has("messages"));
        let messages = if is_dag { fields.list("messages")? } else { self.message(&mut fields) };
        let entries = content::entries(messages, self.writer)?;
        let role = entries.last().ok_or(RowError::NoText)?.role();
        self.is_dag |= is_dag;
        self.pending.0.extend(entries);
        self.pending.1 += pause;
        if is_dag || !matches!(role, Role::System | Role::Assistant) {
            let output_tokens = fields.tokens("max_tokens")?.or(fields.tokens("output_length")?);
            let mut call = Call { output_tokens, pauses_from_send, ..Call::default() };
            let (tools, extra) = (fields.list("tools")?, fields.object("extra")?);
            content::set_extras(&mut call, tools, extra, self.writer)?;
            let ((entries, pause), branches) =
                (std::mem::take(&mut self.pending), self.branches(&mut fields)?);
            let call = Some((call, entries));
            self.script.steps.push(Step { place: place.clone(), pause, call, branches });
        }
        fields.skip(&["type"]);
        self.writer.notes.left_over(&fields);
        Ok(())
    }

    /// A multi-turn file's turn, as a chat message. Images are sent if they are URLs.
    fn message(&mut self, fields: &mut Record) -> Vec<Value> {
        let mut contents = |names: [&str; 2]| {
            let values = names.into_iter().filter_map(|name| fields.take(name));
            values.flat_map(contents_of).collect::<Vec<_>>()
        };
        let (texts, images) = (contents(["text", "texts"]), contents(["image", "images"]));
        let (urls, files): (Vec<_>, Vec<_>) = images
            .into_iter()
            .partition(|image| image.starts_with("data:") || image.contains("://"));
        if !files.is_empty() {
            self.writer.notes.unsent("image");
        }
        let text = (!texts.is_empty()).then(|| json!({"type": "text", "text": texts.join("\n")}));
        let images = urls.iter().map(|url| json!({"type": "image_url", "image_url": {"url": url}}));
        let parts: Vec<_> = text.into_iter().chain(images).collect();
        let role = fields.text("role").unwrap_or("user".into());
        (!parts.is_empty()).then(|| json!({"role": role, "content": parts})).into_iter().collect()
    }

    fn branches(&mut self, fields: &mut Record) -> Result<Vec<Branch>, RowError> {
        let (mut branches, next) = (Vec::new(), self.script.steps.len() + 1);
        for spawn in fields.list("spawns")? {
            let (children, join_at) = match spawn {
                Value::Object(spawn) => {
                    let mut spawn = Record(spawn);
                    (spawn.list("children")?, spawn.count("join_at")?.unwrap_or(next))
                }
                child => (vec![child], next),
            };
            let kind = Kind::Spawn { join_at };
            branches.extend(children.iter().map(|child| Branch { child: id_of(child), kind }));
        }
        for fork in fields.list("forks")? {
            let is_background = is_true(fork.get("background").cloned());
            let child = id_of(fork.get("child").unwrap_or(&fork));
            branches.push(Branch { child, kind: Kind::Fork { is_background } });
        }
        Ok(branches)
    }

    fn finish(self) -> Result<Script, RowError> {
        let Script { steps, repeats, .. } = &self.script;
        if steps.is_empty() || *repeats == 0 {
            return Err(RowError::NoCalls);
        }
        for (position, step) in steps.iter().enumerate() {
            for branch in &step.branches {
                let cause = match branch.kind {
                    Kind::Spawn { join_at }
                        if join_at != position + 1
                            && !(position + 1..steps.len()).contains(&join_at) =>
                    {
                        RowError::Join(join_at)
                    }
                    Kind::Fork { is_background: false } if position + 1 < steps.len() => {
                        RowError::TurnsAfterFork
                    }
                    _ => continue,
                };
                return Err(cause.within("turn", position));
            }
        }
        Ok(self.script)
    }
}

fn is_true(value: Option<Value>) -> bool {
    value.is_some_and(|value| ["true", "1"].contains(&&*id_of(&value).to_lowercase()))
}

/// A string, a list of them, or a list of `{"name": …, "contents": […]}`.
fn contents_of(value: Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text],
        Value::Array(items) => items.into_iter().flat_map(contents_of).collect(),
        Value::Object(mut named) => named.swap_remove("contents").map_or(Vec::new(), contents_of),
        other => vec![other.to_string()],
    }
}
