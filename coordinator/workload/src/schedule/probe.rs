//! What a probe asks for.

use common::plan::{JsonObject, Plan, positive_number};
use common::random::Key;
use common::{PROBE_TOKENS, RequestTypeId, StepId};
use proto::turn::Input;
use proto::{Message, Synthetic, Turn};
use serde_json::Value;

use super::sources::Sources;
use crate::Error;
use crate::turn::turn_of;

const ROWS_LOOKED_AT: u64 = 5;
/// Servers refuse an output limit that does not leave room for these.
const FLOORS: [&str; 7] = [
    "min_tokens",
    "min_new_tokens",
    "budget_tokens",
    "thinkingBudget",
    "thinking_budget",
    "thinking_token_budget",
    // Nested, as in `reasoning.max_tokens`.
    "max_tokens",
];

/// The row that a probe takes. Each attempt takes another, so that a bad one cannot keep a run from
/// starting. Of a dataset it is the middle one in size of a few from all over the file.
pub fn row(sources: &Sources, request_type: RequestTypeId, step: StepId) -> Result<u64, Error> {
    let Some(dataset) = &sources.datasets[request_type.index()] else {
        return Ok(u64::from(step.0) % ROWS_LOOKED_AT);
    };
    let with_size = |draw| {
        let ordinal = Key(step.0.into()).with(draw).0 % dataset.row_count();
        Ok((dataset.row(ordinal)?.first().map(Message::encoded_len), ordinal))
    };
    let mut rows = (0..ROWS_LOOKED_AT).map(with_size).collect::<Result<Vec<_>, Error>>()?;
    rows.sort_unstable();
    Ok(rows[rows.len() / 2].1)
}

/// Text in blocks has more tokens a word, so the probe is in blocks if the load's prompts are.
pub fn synthetic_turn(tokens: u32, block_tokens: Option<u32>, output_tokens: u32) -> Turn {
    let block_tokens = block_tokens.unwrap_or(0);
    let blocks = tokens.saturating_sub(1).checked_div(block_tokens).unwrap_or(0);
    let text = Synthetic { tokens, block_tokens, shared_blocks: (0..blocks.into()).collect() };
    Turn { output_tokens, ..turn_of(Input::Synthetic(text)) }
}

/// As short as the request's settings allow. Only a synthetic probe may ask for more than `turn` does.
pub fn short_limit(
    plan: &Plan,
    request_type: RequestTypeId,
    turn: &Turn,
    is_synthetic: bool,
) -> u32 {
    if is_synthetic {
        return output_limit(plan, request_type, None);
    }
    let own_body = match &turn.input {
        Some(Input::Body(json)) => serde_json::from_str::<JsonObject>(json).ok(),
        _ => None,
    };
    let own_body = own_body.map(|mut body| {
        body.shift_remove("max_tokens");
        body
    });
    turn.output_tokens.min(output_limit(plan, request_type, own_body.as_ref()))
}

fn output_limit(plan: &Plan, request_type: RequestTypeId, own_body: Option<&JsonObject>) -> u32 {
    let of_endpoints = plan.endpoints.iter().flat_map(|endpoint| {
        let template = endpoint.custom.as_ref().and_then(|custom| custom.template.as_object());
        template.into_iter().chain([&endpoint.body])
    });
    let bodies = of_endpoints.chain([&plan.requests[request_type].body]).chain(own_body);
    let floor = bodies.map(floor_in).max().unwrap_or(0);
    PROBE_TOKENS.saturating_add(floor.try_into().unwrap_or(u32::MAX))
}

fn floor_in(fields: &JsonObject) -> u64 {
    let of_field = |(name, value): (&String, &Value)| match value {
        Value::Object(nested) => floor_in(nested),
        value if FLOORS.contains(&name.as_str()) => positive_number(value).unwrap_or(0),
        _ => 0,
    };
    fields.iter().map(of_field).max().unwrap_or(0)
}
