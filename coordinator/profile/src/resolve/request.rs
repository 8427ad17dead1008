//! `[[request]]`.

use common::plan::{
    Cancel, CancelAfter, Checks, Dataset, Endpoint, Images, Input, MAX_TOKENS, RequestType,
};

use super::context::Context;
use super::dataset::dataset;
use super::names::UniqueNames;
use super::{agent, body};
use crate::keys;
use crate::node::{Node, Result, one_of};

const MAX_TURNS: u64 = 10_000;

/// The tables of the request types. With none written, there is one with no keys.
pub fn tables<'a>(profile: &keys::Profile<'a>) -> Vec<keys::Request<'a>> {
    let written = profile.request.tables();
    if written.is_empty() { vec![profile.request.single()] } else { written }
}

pub fn request_types(
    profile: &keys::Profile,
    endpoints: &[Endpoint],
    context: &mut Context,
) -> Result<Vec<RequestType>> {
    let tables = tables(profile);
    let mut names = UniqueNames::default();
    let named = tables.iter().enumerate().map(|(index, table)| {
        let default = match tables.len() {
            1 => RequestType::default().name,
            _ => format!("request-{}", index + 1),
        };
        request_type(table, names.take(&table.name, default)?, endpoints, context)
    });
    named.collect()
}

fn request_type(
    node: &keys::Request,
    name: String,
    endpoints: &[Endpoint],
    context: &mut Context,
) -> Result<RequestType> {
    let default = RequestType::default();
    let input = match one_of(&node.prompt_sources())? {
        Some(prompt) if node.prompt.is_set() => Input::Prompt(prompt.text()?),
        Some(_) if node.dataset.is_set() => Input::Dataset(dataset(node, context)?),
        _ => node.input_tokens.distribution(MAX_TOKENS)?.map_or(default.input, Input::Synthetic),
    };
    let agent = agent::agent(node)?;
    if !node.turns.is_set() && !node.dataset.is_set() {
        node.think_time.refuse("is the pause between turns: add `turns`, or move it to [load]")?;
    }
    let stream = stream(node, endpoints)?;
    if !stream {
        node.cancel.after_events.refuse("needs a streamed reply: use `after`")?;
    }
    let headers = context.headers(&node.extras.headers.tables())?;
    let output_tokens = node.output_tokens.distribution(MAX_TOKENS)?;
    Ok(RequestType {
        name,
        weight: node
            .weight
            .read(|weight| weight.number(0.000_001..=1e9))?
            .unwrap_or(default.weight),
        output_tokens: output_tokens.unwrap_or(default.output_tokens),
        stream,
        exact_output: node.exact_output.flag().unwrap_or(default.exact_output),
        system: node.system.read(Node::text)?,
        turns: node.turns.distribution(MAX_TURNS)?,
        think_time: node.think_time.distribution()?.unwrap_or(default.think_time),
        agent,
        images: node.images.read(|_| images(&node.images))?,
        cancel: node.cancel.read(|_| cancel(&node.cancel))?,
        checks: checks(&node.checks, &input)?,
        input,
        slo: default.slo,
        model: node.account.model.read(Node::text)?,
        price: None,
        credentials: context
            .api_key(&node.account)?
            .into_iter()
            .chain(headers.credentials)
            .collect(),
        headers: headers.plain,
        body: node.extras.body.read(body::extra_fields)?.unwrap_or_default(),
    })
}

/// Every endpoint gets the same load, so a type is streamed only if all of them can stream.
fn stream(node: &keys::Request, endpoints: &[Endpoint]) -> Result<bool> {
    let unstreamed = endpoints.iter().find(|endpoint| !endpoint.can_stream());
    match (node.stream.flag(), unstreamed) {
        (Some(true), Some(Endpoint { name, .. })) => Err(node
            .stream
            .invalid(format_args!("cannot be true: endpoint \"{name}\" does not stream"))),
        (stream, _) => Ok(stream.unwrap_or(unstreamed.is_none())),
    }
}

fn images(node: &keys::Images) -> Result<Images> {
    let pixels = |key: &Node| key.require("the size in pixels")?.count(1..=8_192);
    let count = node.count.read(|count| count.count(1..=100))?.unwrap_or(1);
    let images = Images { count, width: pixels(&node.width)?, height: pixels(&node.height)? };
    let (mib, max_mib) = (images.bytes().div_ceil(1 << 20), Images::MAX_BYTES >> 20);
    let problem = format_args!(
        "come to {mib} MiB in each request, which a worker must hold for every user; the limit is \
         {max_mib} MiB, so make them fewer or smaller"
    );
    node.ensure(images.bytes() <= Images::MAX_BYTES, problem).map(|()| images)
}

fn cancel(node: &keys::Cancel) -> Result<Cancel> {
    let after = match one_of(&[&node.after, &node.after_events])? {
        Some(time) if node.after.is_set() => CancelAfter::Time(time.time()?),
        Some(events) => CancelAfter::TextEvents(events.tokens()? as u32),
        None => return Err(node.invalid("needs `after`, such as \"2s\", or `after_events`")),
    };
    let share = node.share.require("how many hang up, such as \"10%\"")?.share()?;
    Ok(Cancel { share, after })
}

fn checks(node: &keys::Checks, input: &Input) -> Result<Checks> {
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
    let expected = node.expected.flag().unwrap_or(names_column);
    node.expected.ensure(is_dataset || !expected, "needs a `dataset` with the answers")?;
    Ok(Checks {
        contains: node.contains.items().iter().map(Node::text).collect::<Result<_>>()?,
        regex: node.regex.read(regex)?,
        json: node.json.flag().unwrap_or(false),
        expected,
    })
}
