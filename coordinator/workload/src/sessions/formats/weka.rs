//! Weka's coding-agent sessions: one object each, with its sub-agents nested in it.

use common::{Micros, Span};
use serde::Deserialize;

use crate::Error;
use crate::sessions::error::RowError;
use crate::sessions::notes::Notes;
use crate::sessions::overlap::{MAX_AWAITED, awaited};
use crate::sessions::place::Place;
use crate::sessions::record::{HashIds, MILLISECOND, Record};
use crate::sessions::rows::Rows;
use crate::sessions::tree::{Call, Hashed, Tree};
use crate::sessions::writer::Writer;

const BLOCK_TOKENS: u32 = 64;
/// Starts are often rounded to the second.
const SLACK: Micros = Micros::SECOND;
const ANNOTATIONS: &[&str] = &[
    "models",
    "totals",
    "input_types",
    "output_types",
    "stop",
    "ttft",
    "agent_id",
    "subagent_type",
    "total_tokens",
    "tool_use_count",
];

/// A session, a sub-agent or a request.
#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    hash_ids: HashIds,
    requests: Option<Vec<Item>>,
    #[serde(flatten)]
    fields: Record,
}

struct Request {
    time: Span,
    /// The recorder's own figure for the pause before it.
    think_time: Option<Micros>,
    output_tokens: Option<u32>,
    prompt: Hashed,
    after: Vec<usize>,
}

struct SubAgent {
    time: Micros,
    duration: Option<Micros>,
    /// Its parent goes on without it.
    is_async: bool,
    system_tokens: u32,
    requests: Vec<Item>,
    /// In its parent's list.
    position: usize,
}

pub fn read(mut rows: Rows, writer: &mut Writer) -> Result<(), Error> {
    while let Some((place, row)) = rows.next_row()? {
        let (name, tree) = place.read(|| session(&place, row, &mut writer.notes))?;
        writer.push(&place, name, tree)?;
    }
    Ok(())
}

fn session(
    place: &Place,
    row: &str,
    notes: &mut Notes,
) -> Result<(Option<String>, Tree), RowError> {
    let Item { requests, mut fields, .. } = serde_json::from_str(row)?;
    let scope = match fields.text("hash_id_scope") {
        Some(scope) if scope.trim().eq_ignore_ascii_case("global") => Some(0),
        Some(found) if !found.trim().eq_ignore_ascii_case("local") => {
            let wanted = "\"local\" or \"global\"";
            return Err(RowError::Wrong { name: "hash_id_scope", wanted, found });
        }
        _ => None,
    };
    let block_tokens = fields.tokens("block_size")?.unwrap_or(BLOCK_TOKENS);
    if block_tokens == 0 {
        return Err(RowError::Wrong { name: "block_size", wanted: "above 0", found: "0".into() });
    }
    let (name, system_tokens) = (fields.id("id"), system_tokens(&mut fields)?);
    let mut reader = Reader { place, notes, block_tokens, scope, requests: Vec::new() };
    reader.finish(fields);
    reader.agent(requests.ok_or(RowError::Missing("requests"))?, None, system_tokens, None)?;
    Ok((name, tree_of(reader.requests)?))
}

fn system_tokens(fields: &mut Record) -> Result<u32, RowError> {
    Ok(fields.tokens("tool_tokens")?.unwrap_or(0) + fields.tokens("system_tokens")?.unwrap_or(0))
}

struct Reader<'a> {
    place: &'a Place,
    notes: &'a mut Notes,
    block_tokens: u32,
    scope: Option<u64>,
    /// Of all the session's agents, each after those that it waits for.
    requests: Vec<Request>,
}

impl Reader<'_> {
    fn finish(&mut self, mut fields: Record) {
        fields.skip(ANNOTATIONS);
        self.notes.left_over(&fields);
    }

    /// Adds one agent's requests, and gives those that nothing in it waits for. A sub-agent has
    /// its recorded time and the time at which it began, and usually the call that started it.
    fn agent(
        &mut self,
        items: Vec<Item>,
        times: Option<[Micros; 2]>,
        system_tokens: u32,
        started_by: Option<usize>,
    ) -> Result<Vec<usize>, RowError> {
        let (mut own, mut sub_agents) = (Vec::new(), Vec::new());
        for (position, item) in items.into_iter().enumerate() {
            let read = self.item(item, position, system_tokens, &mut own, &mut sub_agents);
            read.map_err(|cause| cause.within("request", position))?;
        }
        own.sort_by_key(|(_, request)| request.time.from);
        sub_agents.sort_by_key(|agent| agent.time);
        // Times that begin before the sub-agent's own count from its start.
        if let Some([recorded, began]) = times
            && own.first().is_some_and(|(_, first)| first.time.from + MILLISECOND < recorded)
        {
            let shift =
                |time: &mut Span| (time.from, time.until) = (time.from + began, time.until + began);
            own.iter_mut().for_each(|(_, request)| shift(&mut request.time));
            sub_agents.iter_mut().for_each(|agent| agent.time += began);
        }
        let (keys, own): (Vec<_>, Vec<_>) =
            own.into_iter().map(|(position, it)| ((it.time.from, position), it)).unzip();
        let times = one_after_another(&own);
        // How many of its parent's requests come before a sub-agent.
        let before =
            |agent: &SubAgent| keys.partition_point(|&key| key < (agent.time, agent.position));
        let are_ends = times_are_ends(&sub_agents, &times, before);

        let mut sub_agents = sub_agents.into_iter().peekable();
        let (mut positions, mut joins) = (Vec::new(), Vec::<(Micros, usize)>::new());
        let (mut own, mut is_awaited) =
            (own.into_iter().zip(awaited(&times, SLACK)), vec![false; times.len()]);
        loop {
            while let Some(agent) = sub_agents.next_if(|agent| before(agent) <= positions.len()) {
                let began = agent.time - agent.duration.filter(|_| are_ends).unwrap_or_default();
                let parent = positions.last().copied().or(started_by);
                let ends = self
                    .agent(agent.requests, Some([agent.time, began]), agent.system_tokens, parent)
                    .map_err(|cause| cause.within("sub-agent at request", agent.position))?;
                let from = |end: usize| match agent.is_async {
                    true => self.requests[end].time.until,
                    false => Micros::ZERO,
                };
                joins.extend(ends.into_iter().map(|end| (from(end), end)));
            }
            let Some((mut request, waits)) = own.next() else { break };
            waits.iter().for_each(|&earlier| is_awaited[earlier] = true);
            request.after = waits.iter().map(|&earlier| positions[earlier]).collect();
            if waits.is_empty() {
                request.after.extend(started_by);
            }
            let due = joins.extract_if(.., |(from, _)| *from <= request.time.from);
            request.after.extend(due.map(|(_, end)| end));
            positions.push(self.requests.len());
            self.requests.push(request);
        }
        let last = positions.into_iter().zip(is_awaited).filter(|(_, is_awaited)| !is_awaited);
        let unjoined = joins.into_iter().map(|(_, end)| end);
        Ok(last.map(|(position, _)| position).rev().chain(unjoined).take(MAX_AWAITED).collect())
    }

    fn item(
        &mut self,
        Item { hash_ids, requests, mut fields }: Item,
        position: usize,
        system_tokens: u32,
        own: &mut Vec<(usize, Request)>,
        sub_agents: &mut Vec<SubAgent>,
    ) -> Result<(), RowError> {
        let time = fields.time("t", Micros::SECOND)?.ok_or(RowError::Missing("t"))?;
        let kind = fields.text("type").unwrap_or_default();
        if kind.trim().eq_ignore_ascii_case("subagent")
            || requests.as_ref().is_some_and(|it| !it.is_empty())
        {
            sub_agents.push(SubAgent {
                time,
                duration: fields.time("duration_ms", MILLISECOND)?,
                is_async: fields.text("status").is_some_and(|status| status == "async_launched"),
                system_tokens: self::system_tokens(&mut fields)?,
                requests: requests.unwrap_or_default(),
                position,
            });
        } else {
            let (tokens, block_tokens, scope) =
                (fields.required_tokens("in")?, self.block_tokens, self.scope);
            hash_ids.check(tokens, block_tokens, "check `block_size`")?;
            if kind == "n" {
                self.notes.add(self.place, "`stream` applies to calls recorded as unstreamed too");
            }
            // A message that ended elsewhere in another session would split the blocks they share.
            let system_tokens = if scope.is_some() { 0 } else { system_tokens };
            let length = fields.time("api_time", Micros::SECOND)?.unwrap_or_default();
            let request = Request {
                time: Span { from: time, until: time + length },
                // It is worked out from rounded times, and can be below zero.
                think_time: fields.time("think_time", Micros::SECOND).ok().flatten(),
                output_tokens: fields.tokens("out")?,
                prompt: Hashed { tokens, ids: hash_ids.0, block_tokens, system_tokens, scope },
                after: Vec::new(),
            };
            own.push((position, request));
        }
        self.finish(fields);
        Ok(())
    }
}

/// When each ran, given that a prompt which extends the one before must have waited for its reply.
fn one_after_another(requests: &[Request]) -> Vec<Span> {
    let mut times: Vec<_> = requests.iter().map(|request| request.time).collect();
    for (time, pair) in times.iter_mut().zip(requests.windows(2)) {
        let (this, next) = (&pair[0].prompt, &pair[1].prompt);
        if time.until > pair[1].time.from
            && next.tokens > this.tokens
            && next.ids.starts_with(&this.ids)
        {
            time.until = pair[1].time.from;
        }
    }
    times
}

/// Some recorders stamp a sub-agent when it returns. That shows where one would otherwise outlast
/// its parent's wait, and each had the time to run before its stamp.
fn times_are_ends(
    agents: &[SubAgent],
    parent: &[Span],
    before: impl Fn(&SubAgent) -> usize,
) -> bool {
    let mut timed =
        agents.iter().filter_map(|agent| Some((agent.time, agent.duration?, before(agent))));
    let had_time = timed.clone().all(|(time, duration, before)| {
        parent[..before].last().is_some_and(|call| call.from + duration <= time)
    });
    had_time
        && timed.any(|(time, duration, before)| {
            parent.get(before).is_some_and(|call| time + duration > call.from + SLACK)
        })
}

/// Puts the agents' requests in the order in which they are played.
fn tree_of(requests: Vec<Request>) -> Result<Tree, RowError> {
    let origin = requests.iter().map(|request| request.time.from).min().unwrap_or_default();
    let (mut pauses, mut played) = (Vec::new(), Vec::<Span>::new());
    for request in &requests {
        let latest = request.after.iter().map(|&it| requests[it].time).max_by_key(|it| it.until);
        let gap = request.time.from - latest.map_or(origin, |time| time.until);
        // With no `api_time`, the gap holds the reply before it.
        let stated =
            request.think_time.filter(|_| latest.is_some_and(|it| it.length() == Micros::ZERO));
        let pause = stated.map_or(gap, |stated| stated.min(gap));
        let from =
            request.after.iter().map(|&it| played[it].until).max().unwrap_or_default() + pause;
        played.push(Span { from, until: from + request.time.length() });
        pauses.push(pause);
    }
    let mut ordered: Vec<_> = requests.into_iter().enumerate().collect();
    ordered.sort_by_key(|&(position, _)| played[position].from);
    let (mut tree, mut positions) = (Tree::default(), vec![0; ordered.len()]);
    for (position, Request { output_tokens, prompt, after, .. }) in ordered {
        let after = after.into_iter().map(|earlier| positions[earlier]).collect();
        let call = Call { after, pause: pauses[position], output_tokens, ..Call::default() };
        positions[position] = tree.add_hashed(call, prompt)?;
    }
    Ok(tree)
}
