//! Prices jobs on every lane at once.

use common::plan::{JsonObject, Plan, merge, reply_count};
use common::{Calibration, EndpointId, Lane, Price, RequestTypeId, TokenBound, TokenPrice, Usage};
use proto::turn::Input;
use proto::{Size, Turn};

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub requests: f64,
    pub input_tokens: f64,
    pub output_tokens: f64,
    pub cost_usd: f64,
    /// What the spend cap sets aside.
    pub reserved_usd: f64,
}

impl Amount {
    pub fn add(&mut self, other: Self, times: f64) {
        self.requests += other.requests * times;
        self.input_tokens += other.input_tokens * times;
        self.output_tokens += other.output_tokens * times;
        self.cost_usd += other.cost_usd * times;
        self.reserved_usd += other.reserved_usd * times;
    }
}

/// For each lane, what some jobs come to if that lane sends them all.
#[derive(Clone)]
pub struct Bill(pub Vec<Amount>);

impl Bill {
    pub fn add(&mut self, other: &Self, times: f64) {
        self.0.iter_mut().zip(&other.0).for_each(|(sum, &amount)| sum.add(amount, times));
    }

    pub fn requests(&self) -> f64 {
        self.0.first().map_or(0.0, |amount| amount.requests)
    }
}

/// One request type on one lane.
struct Tariff<'a> {
    price: Option<&'a TokenPrice>,
    fixed: Size,
    /// The endpoint's and the request type's body fields.
    extras: [&'a JsonObject; 2],
    /// For a prompt that is not a whole body.
    replies: u64,
    least_output_tokens: u32,
    has_output: bool,
}

/// How many replies `body` asks for once the extra fields are merged into it.
fn replies(mut body: JsonObject, extras: [&JsonObject; 2]) -> u64 {
    extras.into_iter().for_each(|patch| merge(&mut body, patch, |_| false));
    reply_count(&body)
}

fn own_body(turn: &Turn) -> Option<JsonObject> {
    let Some(Input::Body(json)) = &turn.input else { return None };
    serde_json::from_str(json).ok()
}

pub struct Meter<'a> {
    plan: &'a Plan,
    /// By lane, then by request type.
    tariffs: Vec<Vec<Tariff<'a>>>,
}

impl<'a> Meter<'a> {
    /// A lane is an endpoint and a region's name.
    pub fn new(plan: &'a Plan, lanes: impl Iterator<Item = (EndpointId, &'a str)>) -> Self {
        let tariffs = lanes.map(|(at, region)| {
            let endpoint = &plan.endpoints[at];
            let template = endpoint.custom.as_ref().and_then(|custom| custom.template.as_object());
            let tariffs =
                RequestTypeId::zip(&plan.requests).map(|(request_type, request)| Tariff {
                    price: plan.price(at, region, request_type).and_then(Price::of_tokens),
                    fixed: Size::of_type(request)
                        + Size::of_fields(&endpoint.body)
                        + Size::of_fields(&request.body),
                    extras: [&endpoint.body, &request.body],
                    replies: replies(
                        template.cloned().unwrap_or_default(),
                        [&endpoint.body, &request.body],
                    ),
                    least_output_tokens: endpoint.api.capabilities().min_output_tokens,
                    has_output: endpoint.api.capabilities().has_output,
                });
            tariffs.collect()
        });
        Self { plan, tariffs: tariffs.collect() }
    }

    pub fn empty_bill(&self) -> Bill {
        Bill(vec![Amount::default(); self.tariffs.len()])
    }

    /// Each turn pays for the conversation before it again.
    pub fn charge(&self, bill: &mut Bill, request_type: RequestTypeId, turns: &[Turn], times: f64) {
        let overhead_tokens = Calibration::assumed(Lane::default()).overhead_tokens;
        let bodies: Vec<_> = turns.iter().map(own_body).collect();
        for (sum, tariffs) in bill.0.iter_mut().zip(&self.tariffs) {
            let tariff = &tariffs[request_type.index()];
            let mut size = Size::of_prefix(self.plan, &turns[0]) + tariff.fixed;
            for (turn, body) in turns.iter().zip(&bodies) {
                size = size + Size::of_turn(turn);
                let limit = turn.output_tokens.max(tariff.least_output_tokens);
                let replies = match body {
                    _ if !tariff.has_output => 0,
                    Some(body) => replies(body.clone(), tariff.extras),
                    None => tariff.replies,
                };
                let (input, output) =
                    (size.tokens.ceil() as u64, replies.saturating_mul(limit.into()));
                let bound =
                    TokenBound { input: size.bytes as u64 + u64::from(overhead_tokens), output };
                let usage = Usage { input, output, ..Usage::default() };
                let amount = Amount {
                    requests: 1.0,
                    input_tokens: input as f64,
                    output_tokens: output as f64,
                    cost_usd: tariff.price.map_or(0.0, |price| price.cost(&usage).as_usd()),
                    reserved_usd: tariff
                        .price
                        .map_or(0.0, |price| price.worst_case(bound).as_usd()),
                };
                sum.add(amount, times);
                size = size + Size::of_generated(limit);
            }
        }
    }
}
