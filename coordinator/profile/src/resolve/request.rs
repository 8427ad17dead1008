//! `[[request]]`.

use common::plan::{
    Cancel, CancelAfter, Checks, Dataset, Endpoint, Images, Input, MAX_TOKENS, RequestType,
};

use super::{Context, Names, body};
use crate::node::{Node, Result};
use crate::overrides::PROMPT_KEYS;

const MAX_TURNS: u64 = 10_000;

/// The tables of the request types. With none written, there is one with no keys.
pub fn tables<'a>(list: &Node<'a>) -> Vec<Node<'a>> {
    Some(list.items()).filter(|items| !items.is_empty()).unwrap_or(vec![list.clone()])
}

pub fn request_types(
    list: &Node,
    endpoints: &[Endpoint],
    context: &mut Context,
) -> Result<Vec<RequestType>> {
    let tables = tables(list);
    let mut names = Names::default();
    let named = tables.iter().enumerate().map(|(index, table)| {
        let default = match tables.len() {
            1 => RequestType::default().name,
            _ => format!("request-{}", index + 1),
        };
        request_type(table, names.of(table, default)?, endpoints, context)
    });
    named.collect()
}

fn request_type(
    node: &Node,
    name: String,
    endpoints: &[Endpoint],
    context: &mut Context,
) -> Result<RequestType> {
    let default = RequestType::default();
    let input = match node.one_of(PROMPT_KEYS)? {
        None => default.input,
        Some(source) => match source.key() {
            "prompt" => Input::Prompt(source.text()?),
            "dataset" => Input::Dataset(dataset(&source, context)?),
            _ => Input::Synthetic(source.count_distribution(MAX_TOKENS)?),
        },
    };
    if !node.has("turns") && !node.has("dataset") {
        node.refuse(
            &["think_time"],
            "is the pause between turns: add `turns`, or move it to [load]",
        )?;
    }
    let stream = stream(node, endpoints)?;
    if !stream {
        node.at("cancel").refuse(&["after_events"], "needs a streamed reply: use `after`")?;
    }
    let headers = context.headers(&node.at("headers"))?;
    let output_tokens =
        node.read("output_tokens", |tokens| tokens.count_distribution(MAX_TOKENS))?;
    Ok(RequestType {
        name,
        weight: node
            .read("weight", |weight| weight.number(0.000_001..=1e9))?
            .unwrap_or(default.weight),
        output_tokens: output_tokens.unwrap_or(default.output_tokens),
        stream,
        exact_output: node.flag("exact_output").unwrap_or(default.exact_output),
        system: node.read("system", Node::text)?,
        turns: node.read("turns", |turns| turns.count_distribution(MAX_TURNS))?,
        think_time: node.read("think_time", Node::time_distribution)?.unwrap_or(default.think_time),
        images: node.read("images", images)?,
        cancel: node.read("cancel", cancel)?,
        checks: checks(&node.at("checks"), &input)?,
        input,
        slo: default.slo,
        model: node.read("model", Node::text)?,
        price: context.price_of_type(node, endpoints)?,
        credentials: context.api_key(node)?.into_iter().chain(headers.credentials).collect(),
        headers: headers.plain,
        body: node.read("body", body::extra_fields)?.unwrap_or_default(),
    })
}

/// Every endpoint gets the same load, so a type is streamed only if all of them can stream.
fn stream(node: &Node, endpoints: &[Endpoint]) -> Result<bool> {
    let unstreamed = endpoints.iter().find(|endpoint| !endpoint.can_stream());
    match (node.flag("stream"), unstreamed) {
        (Some(true), Some(Endpoint { name, .. })) => Err(node
            .at("stream")
            .invalid(format_args!("cannot be true: endpoint \"{name}\" does not stream"))),
        (stream, _) => Ok(stream.unwrap_or(unstreamed.is_none())),
    }
}

fn dataset(node: &Node, context: &mut Context) -> Result<Dataset> {
    let path =
        if node.value.is_object() { node.require("path", "the file")? } else { node.clone() };
    Ok(Dataset {
        path: context.existing_file(&path)?,
        prompt_column: node.read("prompt_column", Node::text)?,
        expected_column: node.read("expected_column", Node::text)?,
    })
}

fn images(node: &Node) -> Result<Images> {
    let pixels = |key| node.require(key, "the size in pixels")?.count(1..=8_192);
    let count = node.read("count", |count| count.count(1..=100))?.unwrap_or(1);
    Ok(Images { count, width: pixels("width")?, height: pixels("height")? })
}

fn cancel(node: &Node) -> Result<Cancel> {
    let after = match node.one_of(&["after", "after_events"])? {
        Some(time) if time.key() == "after" => CancelAfter::Time(time.time()?),
        Some(events) => CancelAfter::TextEvents(events.tokens()? as u32),
        None => return Err(node.invalid("needs `after`, such as \"2s\", or `after_events`")),
    };
    let share = node.require("share", "how many hang up, such as \"10%\"")?.share()?;
    Ok(Cancel { share, after })
}

fn checks(node: &Node, input: &Input) -> Result<Checks> {
    let regex = |pattern: &Node| match regex::Regex::new(pattern.str()) {
        Ok(_) => pattern.text(),
        Err(error) => {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Err(pattern.invalid(format_args!("is not a valid pattern: {cause}")))
        }
    };
    let is_dataset = matches!(input, Input::Dataset(_));
    let names_column = matches!(input, Input::Dataset(Dataset { expected_column: Some(_), .. }));
    let expected = node.flag("expected").unwrap_or(names_column);
    node.at("expected").ensure(is_dataset || !expected, "needs a `dataset` with the answers")?;
    Ok(Checks {
        contains: node.at("contains").items().iter().map(Node::text).collect::<Result<_>>()?,
        regex: node.read("regex", regex)?,
        json: node.flag("json").unwrap_or(false),
        expected,
    })
}
