//! Prices jobs on every lane at once.

use common::plan::Plan;
use common::{EndpointId, Micros, Observed, RequestTypeId, Tariff, TokenBound, Usage};
use proto::Turn;

use super::speed::Speed;

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub requests: f64,
    pub input_tokens: f64,
    pub output_tokens: f64,
    pub cost_usd: f64,
    /// What the spend cap would set aside before any probe.
    pub reserved_usd: f64,
    /// The time that one user takes over them, if the meter has a speed.
    pub seconds: f64,
}

impl Amount {
    pub fn add(&mut self, other: Self, times: f64) {
        self.requests += other.requests * times;
        self.input_tokens += other.input_tokens * times;
        self.output_tokens += other.output_tokens * times;
        self.cost_usd += other.cost_usd * times;
        self.reserved_usd += other.reserved_usd * times;
        self.seconds += other.seconds * times;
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

/// The speed of a type of request on the lane in this place, if one is assumed.
pub type Speeds<'a> = &'a dyn Fn(usize, RequestTypeId) -> Option<Speed>;

pub struct Meter {
    /// At worst, every attempt at a request is billed.
    max_attempts: f64,
    /// By lane, then by request type.
    tariffs: Vec<Vec<(Tariff, Option<Speed>)>>,
}

impl Meter {
    /// A lane is an endpoint and a region's name.
    pub fn new<'a>(
        plan: &Plan,
        lanes: impl Iterator<Item = (EndpointId, &'a str)>,
        speeds: Speeds,
    ) -> Self {
        let of_lane = |(place, (endpoint, region))| {
            let of_type = |id| (Tariff::new(plan, endpoint, region, id), speeds(place, id));
            RequestTypeId::of(&plan.requests).map(of_type).collect()
        };
        Self {
            max_attempts: f64::from(plan.load.retries + 1),
            tariffs: lanes.enumerate().map(of_lane).collect(),
        }
    }

    pub fn has_speeds(&self) -> bool {
        self.tariffs.iter().flatten().all(|(_, speed)| speed.is_some())
    }

    pub fn empty_bill(&self) -> Bill {
        Bill(vec![Amount::default(); self.tariffs.len()])
    }

    /// Each turn pays for the conversation before it again.
    pub fn charge(&self, bill: &mut Bill, request_type: RequestTypeId, turns: &[Turn], times: f64) {
        for (sum, tariffs) in bill.0.iter_mut().zip(&self.tariffs) {
            let (tariff, speed) = &tariffs[request_type.index()];
            let usual_length = speed.and_then(|speed| speed.reply_tokens);
            let usual = usual_length.map_or(u32::MAX, |tokens| tokens.round() as u32);
            let sizes = proto::sizes(turns, |asked| tariff.output_limit(asked.min(usual)));
            let quotes = sizes.iter().map(|size| tariff.quote(size, Observed::default()));
            let mut seconds = Vec::with_capacity(turns.len());
            for ((turn, size), quote) in turns.iter().zip(&sizes).zip(quotes) {
                let TokenBound { input, output } = quote.likely;
                let usage = Usage { input, output, ..Usage::default() };
                let one_reply = output.min(size.output_tokens.into()) as f64;
                let reply_s = speed.map_or(0.0, |speed| speed.seconds_for(one_reply));
                seconds.push(Micros(turn.think_us).as_secs_f64() + reply_s);
                let amount = Amount {
                    requests: 1.0,
                    input_tokens: input as f64,
                    output_tokens: output as f64,
                    cost_usd: tariff.price().map_or(0.0, |price| price.cost(&usage).as_usd()),
                    reserved_usd: quote.worst_case.as_usd() * self.max_attempts,
                    seconds: 0.0,
                };
                sum.add(amount, times);
            }
            sum.seconds += proto::longest_path(turns, |turn| seconds[turn]) * times;
        }
    }
}
