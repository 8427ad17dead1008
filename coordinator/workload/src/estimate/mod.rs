//! What a run will send and cost, worked out before anything is sent.

mod display;
mod forecast;
mod meter;
mod recorded;
mod speed;
pub(crate) mod sum;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use common::plan::{Plan, Shape};
use common::{EndpointId, Micros, Price, RegionId, RequestTypeId, Tally};
use serde::Serialize;

use self::forecast::{Case, Forecaster, Unknown};
use self::meter::{Amount, Bill, Meter, Speeds};
use self::speed::Speed;
use crate::Error;
use crate::schedule::Sources;

const NAME_WIDTH: usize = 20;

/// A name cut to fit a table or a note.
fn short(name: &str) -> String {
    common::plain(name).chars().take(NAME_WIDTH).collect()
}

fn tidy(usd: f64) -> f64 {
    (usd * 1e12).round() / 1e12
}

/// Probes, baseline and warm-up are included.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub endpoints: Vec<EndpointEstimate>,
    pub total: Figures,
    /// The whole run at two speeds, where it depends on the endpoints' speed.
    pub range: Option<Range>,
    /// Why figures are unknown, in sentences.
    pub unknowns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Range {
    pub slow: AtSpeed,
    pub fast: AtSpeed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct AtSpeed {
    /// `None` where each type of request has its own, from the baseline.
    #[serde(flatten)]
    pub speed: Option<Speed>,
    pub requests: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub expected_cost_usd: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct EndpointEstimate {
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub requests: Option<u64>,
    pub input_tokens: Option<u64>,
    /// If every reply runs to its limit.
    pub output_tokens: Option<u64>,
    pub expected_cost_usd: Option<f64>,
    /// What the cap would set aside before any probe, with every length at its largest.
    pub worst_case_cost_usd: Option<f64>,
    /// Of the load's mean request, where all prices are by the token.
    pub expected_cost_per_request_usd: Option<f64>,
    pub worst_case_cost_per_request_usd: Option<f64>,
    /// The sum of the hourly prices, if there are any.
    pub cost_per_hour_usd: Option<f64>,
}

impl Figures {
    pub fn says_something(&self) -> bool {
        let costs =
            [self.expected_cost_usd, self.expected_cost_per_request_usd, self.cost_per_hour_usd];
        self.requests.is_some() || costs.iter().any(Option::is_some)
    }
}

struct LaneShare<'a> {
    endpoint: EndpointId,
    region: &'a str,
    /// The part of each load that it sends.
    share: f64,
}

/// A whole run in one case.
struct Totals {
    bill: Result<Bill, Unknown>,
    /// The time for which hourly prices are paid.
    duration: Option<Micros>,
    typical: Bill,
}

pub(crate) fn of_run<'a>(
    sources: &Arc<Sources>,
    regions: &[String],
    loads: impl Iterator<Item = (&'a Shape, Option<u32>)> + Clone,
) -> Estimate {
    let plan = &*sources.plan;
    let lanes = lanes(plan, regions);
    let meter = meter_of(plan, &lanes, &|_, _| None);
    let [expected, worst] = [Case::Expected, Case::Worst].map(|case| {
        totals(sources, &meter, &lanes, case, loads.clone()).unwrap_or_else(|error| Totals {
            bill: Err(error.into()),
            duration: None,
            typical: meter.empty_bill(),
        })
    });

    let (mut unknowns, mut range) = (Vec::new(), None);
    if let Err(Unknown::Speed) = expected.bill {
        let [slow, fast] = [Speed::SLOW, Speed::FAST].map(|speed| {
            let figures = at_speed(sources, &lanes, loads.clone(), &|_, _| Some(speed))?;
            Some(AtSpeed { speed: Some(speed), ..figures })
        });
        range = slow.zip(fast).map(|(slow, fast)| Range { slow, fast });
    }
    if let Err(reason) = &expected.bill {
        unknowns.push(format!("The number of requests is unknown: {reason}."));
    }
    let mut endpoints = Vec::new();
    for (at, endpoint) in EndpointId::zip(&plan.endpoints) {
        let part = Part::new(plan, &lanes, |lane| lane.endpoint == at);
        let name = short(&endpoint.name);
        if part.is_unpriced {
            unknowns.push(format!("The cost of {name:?} is unknown: it has no price."));
        } else if part.hourly_usd.is_some() && expected.duration.is_none() {
            unknowns.push(format!("The cost of {name:?} is unknown: the load has no set length."));
        }
        let figures = part.figures(&expected, &worst);
        endpoints.push(EndpointEstimate { name: endpoint.name.clone(), figures });
    }
    Estimate {
        endpoints,
        total: Part::new(plan, &lanes, |_| true).figures(&expected, &worst),
        range,
        unknowns,
    }
}

/// From half the baseline's speed, as load slows a server, to a little over it.
pub(crate) fn after_baseline(
    sources: &Arc<Sources>,
    regions: &[String],
    baseline: impl Fn(common::Lane, RequestTypeId) -> Tally,
) -> Option<Range> {
    let (plan, lanes) = (&*sources.plan, lanes(&sources.plan, regions));
    let shape = &plan.load.shape;
    if !shape.is_closed_loop() || shape.requests.is_some() {
        return None;
    }
    let [slow, fast] = [0.5, 1.1].map(|factor| {
        at_speed(sources, &lanes, [(shape, None)].into_iter(), &|place, request_type| {
            let (endpoint, region) =
                (lanes[place].endpoint, RegionId::from_index(place % regions.len()));
            let tally = baseline(common::Lane { endpoint, region }, request_type);
            Some(Speed::measured(&tally)?.times(factor))
        })
    });
    Some(Range { slow: slow?, fast: fast? })
}

fn meter_of(plan: &Plan, lanes: &[LaneShare], speeds: Speeds) -> Meter {
    Meter::new(plan, lanes.iter().map(|lane| (lane.endpoint, lane.region)), speeds)
}

fn at_speed<'a>(
    sources: &Arc<Sources>,
    lanes: &[LaneShare],
    loads: impl Iterator<Item = (&'a Shape, Option<u32>)>,
    speeds: Speeds,
) -> Option<AtSpeed> {
    let meter = meter_of(&sources.plan, lanes, speeds);
    let totals = totals(sources, &meter, lanes, Case::Expected, loads).ok()?;
    let figures = Part::new(&sources.plan, lanes, |_| true).figures(&totals, &totals);
    Some(AtSpeed {
        speed: None,
        requests: figures.requests?,
        input_tokens: figures.input_tokens?,
        output_tokens: figures.output_tokens?,
        expected_cost_usd: figures.expected_cost_usd,
    })
}

fn lanes<'a>(plan: &Plan, regions: &'a [String]) -> Vec<LaneShare<'a>> {
    let regions: Vec<&str> = match regions {
        [] => vec![""],
        named => named.iter().map(String::as_str).collect(),
    };
    let weight = |region: &str| f64::from(plan.load.region_weight(region));
    let total_weight = regions.iter().copied().map(weight).sum::<f64>().max(1.0);
    let lane = |(endpoint, region)| {
        let share = if plan.load.replicate { 1.0 } else { weight(region) / total_weight };
        LaneShare { endpoint, region, share }
    };
    let endpoints = EndpointId::of(&plan.endpoints);
    endpoints.flat_map(|at| regions.iter().map(move |&region| (at, region))).map(lane).collect()
}

fn totals<'a>(
    sources: &Arc<Sources>,
    meter: &Meter,
    lanes: &[LaneShare],
    case: Case,
    loads: impl Iterator<Item = (&'a Shape, Option<u32>)>,
) -> Result<Totals, Error> {
    let mean_jobs = &RefCell::default();
    let forecaster = |input_tokens| Forecaster { sources, meter, case, input_tokens, mean_jobs };
    let add_shares = |sum: &mut Bill, load: &Bill, times: f64| {
        for ((sum, &amount), lane) in sum.0.iter_mut().zip(&load.0).zip(lanes) {
            sum.add(amount, lane.share * times);
        }
    };
    let drain = if case == Case::Worst { sources.plan.load.timeouts.total } else { Micros::ZERO };
    let bill = Ok(forecaster(None).preliminaries()?);
    let mut totals = Totals { bill, duration: Some(Micros::ZERO), typical: meter.empty_bill() };
    for (shape, input_tokens) in loads {
        let mut load = forecaster(input_tokens).load(shape)?;
        if let Some(recordings) = &sources.recordings {
            load = forecaster(input_tokens).recorded(shape, recordings.corpus(), load)?;
        }
        totals.bill = totals.bill.and_then(|mut sum| {
            add_shares(&mut sum, &load.bill?, 1.0);
            Ok(sum)
        });
        totals.duration = totals.duration.zip(load.duration).map(|(sum, own)| sum + own + drain);
        add_shares(&mut totals.typical, &load.typical, 1.0 / load.typical.requests().max(1.0));
    }
    Ok(totals)
}

/// Some of the lanes, and how they are priced.
struct Part {
    lanes: Vec<usize>,
    is_unpriced: bool,
    has_token_prices: bool,
    hourly_usd: Option<f64>,
}

impl Part {
    fn new(plan: &Plan, lanes: &[LaneShare], wanted: impl Fn(&LaneShare) -> bool) -> Self {
        let mut part = Self {
            lanes: Vec::new(),
            is_unpriced: false,
            has_token_prices: false,
            hourly_usd: None,
        };
        // Regions that share a server share its hourly price.
        let mut servers = BTreeSet::new();
        for (at, lane) in lanes.iter().enumerate().filter(|(_, lane)| wanted(lane)) {
            part.lanes.push(at);
            let url = &plan.endpoints[lane.endpoint].target(lane.region).url;
            for request_type in RequestTypeId::of(&plan.requests) {
                match plan.price(lane.endpoint, lane.region, request_type) {
                    None => part.is_unpriced = true,
                    Some(Price::Tokens(_)) => part.has_token_prices = true,
                    Some(Price::PerHour(rate)) if servers.insert((lane.endpoint, url, *rate)) => {
                        *part.hourly_usd.get_or_insert(0.0) += rate.as_usd();
                    }
                    Some(Price::PerHour(_)) => {}
                }
            }
        }
        part
    }

    fn sum(&self, bill: &Bill) -> Amount {
        let mut sum = Amount::default();
        self.lanes.iter().for_each(|&lane| sum.add(bill.0[lane], 1.0));
        sum
    }

    /// In all, and for each request.
    fn costs(&self, totals: &Totals, usd: fn(Amount) -> f64) -> (Option<f64>, Option<f64>) {
        if self.is_unpriced {
            return (None, None);
        }
        let of_tokens = match self.has_token_prices {
            true => totals.bill.as_ref().ok().map(|bill| usd(self.sum(bill))),
            false => Some(0.0),
        };
        let of_time = match self.hourly_usd {
            Some(rate) => totals.duration.map(|duration| rate * duration.as_secs_f64() / 3600.0),
            None => Some(0.0),
        };
        let typical = self.sum(&totals.typical);
        let per_request = (self.hourly_usd.is_none() && typical.requests > 0.0)
            .then(|| usd(typical) / typical.requests);
        (of_tokens.zip(of_time).map(|(tokens, time)| tidy(tokens + time)), per_request.map(tidy))
    }

    fn figures(&self, expected: &Totals, worst: &Totals) -> Figures {
        let amount = expected.bill.as_ref().ok().map(|bill| self.sum(bill));
        let (expected_cost_usd, expected_cost_per_request_usd) =
            self.costs(expected, |amount| amount.cost_usd);
        let (worst_case_cost_usd, worst_case_cost_per_request_usd) =
            self.costs(worst, |amount| amount.reserved_usd);
        Figures {
            requests: amount.map(|amount| amount.requests.round() as u64),
            input_tokens: amount.map(|amount| amount.input_tokens.round() as u64),
            output_tokens: amount.map(|amount| amount.output_tokens.round() as u64),
            expected_cost_usd,
            worst_case_cost_usd,
            expected_cost_per_request_usd,
            worst_case_cost_per_request_usd,
            cost_per_hour_usd: self.hourly_usd,
        }
    }
}
