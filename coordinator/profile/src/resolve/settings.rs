//! The smaller parts of a profile: cache, tokenizer, stop rules and telemetry.

use std::net::SocketAddr;

use common::plan::{Cache, Input, RequestType, StopRules, Telemetry, TokenizerSource};
use common::{HubModel, SecretPlace};

use super::context::Context;
use super::credentials::{check_header_names, public_url};
use crate::keys;
use crate::node::{Node, Result};

const TOKENIZER_FILE: &str = "tokenizer.json";
const OPENAI_VOCABULARIES: [&str; 5] =
    ["o200k_base", "o200k_harmony", "cl100k_base", "p50k_base", "r50k_base"];

pub fn cache(node: &keys::Cache, requests: &[RequestType]) -> Result<Cache> {
    if !node.value.is_object() {
        return Ok(if node.str() == keys::REPEAT { Cache::Repeat } else { Cache::Cold });
    }
    let prefix = node.shared_prefix.require("how many tokens the prompts share")?;
    let tokens = prefix.tokens()?;
    let is_shorter = |request: &RequestType| matches!(request.input, Input::Synthetic(length) if length.largest() < tokens);
    prefix.ensure(
        !requests.iter().all(is_shorter),
        "is longer than every prompt: it is a part of `input_tokens`, so raise that",
    )?;
    let groups = node.groups.read(|groups| groups.count(1..=1_000_000))?.unwrap_or(1);
    Ok(Cache::SharedPrefix { tokens: tokens as u32, groups })
}

pub fn tokenizer(node: &Node, context: &mut Context) -> Result<TokenizerSource> {
    let name = node.text()?;
    if OPENAI_VOCABULARIES.contains(&name.as_str()) {
        return Ok(TokenizerSource::OpenAi(name));
    }
    let is_path = name.ends_with(".json") || name.starts_with(['.', '/', '~']);
    let path = context.locate(&name);
    if path.join(TOKENIZER_FILE).is_file() {
        return Ok(TokenizerSource::File(context.path(node)?.join(TOKENIZER_FILE)));
    }
    if is_path {
        node.ensure(!path.is_dir(), "names a folder that has no tokenizer.json")?;
        return context.existing_file(node).map(TokenizerSource::File);
    }
    node.ensure(
        HubModel::parse(&name).is_some(),
        format_args!(
            "must be a Hugging Face name such as \"Qwen/Qwen3-8B\" or \"Qwen/Qwen3-8B@main\", the path of a model's folder or tokenizer.json, or one of {}",
            OPENAI_VOCABULARIES.join(", ")
        ),
    )?;
    Ok(TokenizerSource::HuggingFace(name))
}

pub fn stop_rules(node: &keys::Stop) -> Result<StopRules> {
    let default = StopRules::default();
    if !node.error_rate.is_set() {
        node.error_window.refuse("needs an `error_rate` to watch")?;
    }
    let rejected_key_grace = node.rejected_key_grace.read(Node::time_or_never)?;
    Ok(StopRules {
        error_rate: node.error_rate.read(Node::share)?,
        error_window: node.error_window.read(Node::time)?.unwrap_or(default.error_window),
        slo_missed_for: node.slo_missed_for.read(Node::time)?,
        on_spent_quota: node.on_spent_quota.flag().unwrap_or(default.on_spent_quota),
        rejected_key_grace: rejected_key_grace.unwrap_or(default.rejected_key_grace),
        no_workers_grace: node
            .no_workers_grace
            .read(Node::time)?
            .unwrap_or(default.no_workers_grace),
    })
}

pub fn telemetry(node: &keys::Telemetry, context: &mut Context) -> Result<Telemetry> {
    let default = Telemetry::default();
    let headers = node.headers.tables();
    check_header_names(&headers)?;
    let credentials = headers
        .iter()
        .map(|header| context.credential(header, SecretPlace::Header(header.key().into())));
    let address = |node: &Node| {
        let is_address =
            node.str().replacen("localhost", "127.0.0.1", 1).parse::<SocketAddr>().is_ok();
        node.ensure(is_address, "must be an address and port, such as \"127.0.0.1:9464\"")?;
        node.text()
    };
    let spans_per_s = node.spans_per_s.read(|spans| spans.count(0..=1_000_000))?;
    Ok(Telemetry {
        otlp_endpoint: node.otlp_endpoint.read(public_url)?,
        otlp_protocol: node.otlp_protocol.read(Node::text)?,
        credentials: credentials.collect::<Result<_>>()?,
        spans_per_s: spans_per_s.unwrap_or(default.spans_per_s),
        states_spans_per_s: spans_per_s.is_some(),
        content: node.content.flag().unwrap_or(default.content),
        prometheus_listen: node.prometheus.read(address)?,
        ..default
    })
}
