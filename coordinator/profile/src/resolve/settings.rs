//! The smaller parts of a profile: cache, tokenizer, stop rules and telemetry.

use std::net::SocketAddr;

use common::SecretPlace;
use common::plan::{Cache, Input, RequestType, StopRules, Telemetry, TokenizerSource};

use super::Context;
use super::credentials::{check_header_names, public_url};
use crate::node::{Node, Result};

const OPENAI_VOCABULARIES: [&str; 5] =
    ["o200k_base", "o200k_harmony", "cl100k_base", "p50k_base", "r50k_base"];

pub fn cache(node: &Node, requests: &[RequestType]) -> Result<Cache> {
    if !node.value.is_object() {
        return Ok(if node.str() == "repeat" { Cache::Repeat } else { Cache::Cold });
    }
    let prefix = node.require("shared_prefix", "how many tokens the prompts share")?;
    let tokens = prefix.tokens()?;
    let is_shorter = |request: &RequestType| matches!(request.input, Input::Synthetic(length) if length.largest() < tokens);
    prefix.ensure(
        !requests.iter().all(is_shorter),
        "is longer than every prompt: it is a part of `input_tokens`, so raise that",
    )?;
    let groups = node.read("groups", |groups| groups.count(1..=1_000_000))?.unwrap_or(1);
    Ok(Cache::SharedPrefix { tokens: tokens as u32, groups })
}

pub fn tokenizer(node: &Node, context: &mut Context) -> Result<TokenizerSource> {
    let name = node.text()?;
    if OPENAI_VOCABULARIES.contains(&name.as_str()) {
        return Ok(TokenizerSource::OpenAi(name));
    }
    if name.ends_with(".json") || name.starts_with(['.', '/', '~']) {
        return context.existing_file(node).map(TokenizerSource::File);
    }
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    node.ensure(
        name == "gpt2" || name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model)),
        format_args!(
            "must be a Hugging Face name such as \"Qwen/Qwen3-8B\", the path of a tokenizer.json, or one of {}",
            OPENAI_VOCABULARIES.join(", ")
        ),
    )?;
    Ok(TokenizerSource::HuggingFace(name))
}

pub fn stop_rules(node: &Node) -> Result<StopRules> {
    let default = StopRules::default();
    if !node.has("error_rate") {
        node.refuse(&["error_window"], "needs an `error_rate` to watch")?;
    }
    let rejected_key_grace = node.read("rejected_key_grace", Node::time_or_never)?;
    Ok(StopRules {
        error_rate: node.read("error_rate", Node::share)?,
        error_window: node.read("error_window", Node::time)?.unwrap_or(default.error_window),
        slo_missed_for: node.read("slo_missed_for", Node::time)?,
        on_spent_quota: node.flag("on_spent_quota").unwrap_or(default.on_spent_quota),
        rejected_key_grace: rejected_key_grace.unwrap_or(default.rejected_key_grace),
        no_workers_grace: node
            .read("no_workers_grace", Node::time)?
            .unwrap_or(default.no_workers_grace),
    })
}

pub fn telemetry(node: &Node, context: &mut Context) -> Result<Telemetry> {
    let default = Telemetry::default();
    let headers = node.at("headers");
    check_header_names(&headers)?;
    let credentials = headers
        .entries()
        .map(|header| context.credential(&header, SecretPlace::Header(header.key().into())));
    let address = |node: &Node| {
        let is_address =
            node.str().replacen("localhost", "127.0.0.1", 1).parse::<SocketAddr>().is_ok();
        node.ensure(is_address, "must be an address and port, such as \"127.0.0.1:9464\"")?;
        node.text()
    };
    let spans_per_s = node.read("spans_per_s", |spans| spans.count(0..=1_000_000))?;
    Ok(Telemetry {
        otlp_endpoint: node.read("otlp_endpoint", public_url)?,
        otlp_protocol: node.read("otlp_protocol", Node::text)?,
        credentials: credentials.collect::<Result<_>>()?,
        spans_per_s: spans_per_s.unwrap_or(default.spans_per_s),
        content: node.flag("content").unwrap_or(default.content),
        prometheus_listen: node.read("prometheus", address)?,
        ..default
    })
}
