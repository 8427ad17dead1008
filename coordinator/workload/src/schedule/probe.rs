//! What a probe asks for.

use common::plan::{JsonObject, Plan, positive_number};
use common::{PROBE_TOKENS, RequestTypeId};
use proto::turn::Input;
use proto::{Synthetic, Turn};
use serde_json::Value;

use crate::turn::turn_of;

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

pub fn synthetic_turn(plan: &Plan, request_type: RequestTypeId, tokens: u32) -> Turn {
    let input = Input::Synthetic(Synthetic { tokens, ..Synthetic::default() });
    Turn { output_tokens: output_limit(plan, request_type, None), ..turn_of(input) }
}

/// A real turn, with a reply as short as its settings allow.
pub fn shorten(plan: &Plan, request_type: RequestTypeId, turn: &mut Turn) {
    let own_body = match &turn.input {
        Some(Input::Body(json)) => serde_json::from_str::<JsonObject>(json).ok(),
        _ => None,
    };
    let own_body = own_body.map(|mut body| {
        body.shift_remove("max_tokens");
        body
    });
    turn.output_tokens =
        turn.output_tokens.min(output_limit(plan, request_type, own_body.as_ref()));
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
