//! Checks a profile's shape against the declared keys, and suggests what an unknown key meant.

use crate::error::{KeyError, closest};
use crate::keys::Profile;
use crate::kind::Kind;
use crate::node::{Node, Result};
use crate::sensitive::redact_name;
use crate::table::Declared;

/// Body fields that people expect to be keys.
const SAMPLING: &[&str] = &["temperature", "top_p", "top_k", "n", "tools", "response_format"];

pub fn check(node: &Node, kind: Kind) -> Result<()> {
    let mismatch = || node.invalid(format_args!("must be {}", kind.describe()));
    if !kind.accepts(node.value) {
        return Err(mismatch());
    }
    let at_most = |max: usize, count: usize| {
        node.ensure(count <= max, format_args!("has {count} entries; the limit is {max}"))
    };
    match kind {
        Kind::Choice(choices) if !choices.contains(&node.str()) => Err(node.not_among(choices)),
        Kind::Table(_) => {
            let known = |entry| match kind.of_key(Node::key(&entry)) {
                Some(kind) => Ok((kind, entry)),
                None => Err(unknown_key(&entry, kind)),
            };
            let entries = node.entries().map(known).collect::<Result<Vec<_>>>()?;
            entries.iter().try_for_each(|(kind, entry)| check(entry, *kind))
        }
        Kind::Map(kind, max) => {
            at_most(max, node.entries().count())?;
            node.entries().try_for_each(|entry| check(&entry, *kind))
        }
        Kind::List(kind, max) => {
            at_most(max, node.value.as_array().map_or(1, Vec::len))?;
            node.items().iter().try_for_each(|item| check(item, *kind))
        }
        Kind::Either(kinds) => {
            match kinds.iter().find(|kind| kind.accepts(node.value)).ok_or_else(mismatch)? {
                Kind::Choice(choices) if !choices.contains(&node.str()) => Err(mismatch()),
                kind => check(node, *kind),
            }
        }
        _ => Ok(()),
    }
}

/// The error for an `entry` that a table of this kind cannot have.
pub fn unknown_key(entry: &Node, table: Kind) -> KeyError {
    let key = entry.key();
    let names: Vec<_> = table.keys().iter().map(|key| key.name).collect();
    let synonym = our_names_for(key).into_iter().find(|name| names.contains(&name.as_str()));
    let place = Profile::KIND.keys().iter().find_map(|section| {
        if section.name == key {
            return Some("at the top, before any table".into());
        }
        let holds_it = section.kind.keys().iter().any(|known| known.name == key);
        holds_it.then(|| format!("under `{}`", section.name))
    });
    let takes_a_body = names.contains(&Profile::empty().request.single().extras.body.key());
    let advice = match (synonym, place, closest(key, names.iter().copied())) {
        (Some(name), ..) => format!("did you mean `{name}`?"),
        _ if SAMPLING.contains(&key) && takes_a_body => format!("write body = {{ {key} = ... }}"),
        (_, Some(place), Some(name)) => format!("did you mean `{name}`? `{key}` goes {place}"),
        (_, Some(place), None) => format!("it goes {place}"),
        (_, None, Some(name)) => format!("did you mean `{name}`?"),
        _ if names.is_empty() => format!("what holds it must be {}", table.describe()),
        _ => format!("the keys here are {}", names.join(", ")),
    };
    let message = format!("unknown key `{}`: {advice}", redact_name(key));
    KeyError { unknown_key: true, ..entry.error(message) }
}

/// Our keys for what other tools call `foreign`.
fn our_names_for(foreign: &str) -> Vec<String> {
    let Profile { endpoint, load, request, slo, budget, .. } = Profile::empty();
    let (endpoint, request) = (endpoint.single(), request.single());
    let synonyms: [(&Node, &[&str]); _] = [
        (&endpoint.target.url, &["base_url", "api_base", "host", "target"]),
        (&load.level.rate, &["rps", "qps", "request_rate", "requests_per_s"]),
        (&load.level.concurrency, &["users", "vus", "clients", "max_concurrency"]),
        (&load.requests, &["num_requests", "num_prompts", "count", "iterations"]),
        (&load.stage.node, &["ramp", "ramp_up", "steps"]),
        (&request.input_tokens, &["prompt_tokens", "input_len", "isl"]),
        (&request.output_tokens, &["max_tokens", "max_completion_tokens", "output_len", "osl"]),
        (&request.exact_output, &["ignore_eos"]),
        (&request.input_tokens.stddev, &["std", "sd", "sigma"]),
        (&budget.max_spend, &["cap", "limit", "max_cost", "usd"]),
        (&slo.objectives.e2e, &["latency"]),
        (&slo.objectives.output_tokens_per_s, &["tps", "throughput"]),
    ];
    let matching = synonyms.iter().filter(|(_, others)| others.contains(&foreign));
    matching.map(|(ours, _)| ours.key().into()).collect()
}
