//! What is asked, and whether a run can answer it at all.

use common::{Axis, EndpointId, Money, Price, TokenPrice};

use crate::report::Report;
use crate::run::Run;
use crate::study::Study;
use crate::text::some_of;

#[derive(Clone, Debug)]
pub struct Question {
    /// A rate or a concurrency.
    pub axis: Axis,
    pub target: f64,
    /// The share by which the load may exceed the target.
    pub headroom: f64,
    /// The only endpoint to size.
    pub endpoint: Option<String>,
    // Of one replica, in place of what the run's profile says.
    pub gpus: Option<u32>,
    pub per_hour: Option<Money>,
    /// To set beside the replicas, as well as any such endpoint of the run.
    pub token_price: Option<TokenPrice>,
}

#[derive(Debug, thiserror::Error)]
pub enum SizeError {
    #[error(transparent)]
    Read(#[from] crate::error::Error),
    #[error(
        "this run has one load, which shows no capacity: size a `search`, or a `sweep` of rates or concurrencies"
    )]
    NoStudy,
    #[error(
        "this sweep does not vary the load, so it shows no capacity: add --rates or --concurrencies to it"
    )]
    NoLoadAxis,
    #[error(
        "this run has no SLO, and a capacity is the most load that meets one: run it again with one, such as --slo ttft.p95=800ms"
    )]
    NoSlo,
    #[error(
        "this run measured users, who wait for each reply. Arrivals that do not wait would queue at the same \
         throughput, so it cannot be sized for a rate: give --concurrency, or run a search with --rate"
    )]
    NotByRate,
    #[error(
        "this run measured a rate of arrivals, which does not say how many users send them: give --rate, \
         or run a search with --concurrency and your users' `think_time`"
    )]
    NotByUsers,
    #[error("this run has no endpoint \"{0}\"; it has {1}")]
    NoEndpoint(String, String),
    #[error(
        "--gpus and --price-per-hour describe one endpoint, and this run has several: name it with --endpoint"
    )]
    WhichEndpoint,
    #[error(
        "{0} is priced by the token, so it has no replicas to count. If you run it yourself, give its \
         --gpus or --price-per-hour"
    )]
    PricedByToken(String),
}

/// Whether any of its requests cost money by the token.
pub fn is_priced_by_token(run: &Run, endpoint: EndpointId) -> bool {
    let lanes = || run.lanes().filter(|lane| lane.endpoint == endpoint);
    run.plan().variants().any(|plan| {
        let price =
            |(lane, id): (common::Lane, _)| plan.price(endpoint, run.region_name(lane.region), id);
        let pairs = lanes().flat_map(|lane| run.request_types().map(move |(id, _)| (lane, id)));
        pairs.filter_map(price).filter_map(Price::of_tokens).any(|price| !price.is_free())
    })
}

impl Question {
    pub(super) fn study<'a>(&self, report: &'a Report) -> Result<&'a Study, SizeError> {
        let study = report.summary.study.as_ref().ok_or(SizeError::NoStudy)?;
        match study.axis {
            axis if axis != Axis::Rate && axis != Axis::Concurrency => Err(SizeError::NoLoadAxis),
            _ if !report.plan().variants().any(|plan| plan.has_slo()) => Err(SizeError::NoSlo),
            axis if axis == self.axis => Ok(study),
            Axis::Rate => Err(SizeError::NotByUsers),
            _ => Err(SizeError::NotByRate),
        }
    }

    /// The endpoints that have replicas to count.
    pub(super) fn endpoints(&self, run: &Run) -> Result<Vec<EndpointId>, SizeError> {
        let is_named = |name: &str| self.endpoint.as_ref().is_none_or(|wanted| wanted == name);
        let (named, names): (Vec<_>, Vec<_>) =
            run.endpoints().filter(|(_, name)| is_named(name)).unzip();
        if let Some(wanted) = self.endpoint.clone().filter(|_| named.is_empty()) {
            let all: Vec<_> = run.endpoints().map(|(_, name)| name).collect();
            return Err(SizeError::NoEndpoint(wanted, some_of(&all)));
        }
        let is_described = self.gpus.is_some() || self.per_hour.is_some();
        let is_own = |&id: &EndpointId| {
            run.plan().endpoints[id].gpus.is_some()
                || !is_priced_by_token(run, id)
                || (is_described && named.len() == 1)
        };
        let own: Vec<_> = named.iter().copied().filter(is_own).collect();
        match own.len() {
            1 => Ok(own),
            _ if is_described => Err(SizeError::WhichEndpoint),
            0 if names.len() > 1 => Err(SizeError::PricedByToken("each endpoint".into())),
            0 => Err(SizeError::PricedByToken(format!("endpoint \"{}\"", names.concat()))),
            _ => Ok(own),
        }
    }
}
