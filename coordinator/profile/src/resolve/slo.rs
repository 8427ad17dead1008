//! `[slo]`, and each request type's own.

use std::collections::BTreeMap;

use common::plan::{LatencyLimit, Plan, Slo, TotalsSlo};
use common::{Metric, Share};

use super::request;
use crate::cap::unpriced;
use crate::keys;
use crate::node::{Node, Result, refuse_all};
use crate::quantity::share_of_percent;

const DEFAULT_ERROR_RATE: Share = Share(10_000);
const MAX_PERCENTILES: usize = 20;

/// Fills in every objective of the plan, and whether there is a baseline.
pub fn apply(root: &keys::Profile, plan: &mut Plan) -> Result<()> {
    let node = &root.slo;
    let general = slo(&node.objectives)?;
    plan.totals_slo = general.totals;
    let any_streams = plan.requests.iter().any(|request| request.stream);
    check_that_it_applies(&node.objectives, any_streams, unpriced(plan), plan)?;

    let without_price =
        plan.endpoints.iter().find(|endpoint| endpoint.default_target.price.is_none());
    let without_price = without_price.map(|endpoint| endpoint.name.clone());
    for (index, table) in request::tables(root).iter().enumerate() {
        let (own, request) = (&table.slo, &plan.requests[index]);
        let unpriced = without_price.as_deref().filter(|_| request.price.is_none());
        check_that_it_applies(own, request.stream, unpriced, plan)?;
        plan.requests[index].slo = merged(slo(own)?, &general);
    }

    apply_regional(root, plan)?;

    let has_slo = plan.has_slo();
    if has_slo {
        let regions = plan.endpoints.iter_mut().flat_map(|it| it.regional_targets.values_mut());
        let general = plan.requests.iter_mut().map(|request| &mut request.slo);
        for slo in general.chain(regions.flat_map(|target| &mut target.slos)) {
            slo.max_error_rate.get_or_insert(DEFAULT_ERROR_RATE);
        }
    } else {
        root.stop.slo_missed_for.refuse("needs an objective in [slo]")?;
    }
    plan.baseline = node.baseline.flag().unwrap_or(has_slo && !plan.cold_start);
    plan.reference_baseline = !has_slo && !plan.cold_start && !node.baseline.is_set();
    let is_auto = plan.load.auto_length;
    root.load
        .duration
        .ensure(has_slo || !is_auto, "\"auto\" needs an objective in [slo]: give a time")?;
    let conflicts = plan.baseline && plan.cold_start;
    node.baseline.ensure(!conflicts, "cannot go with `cold_start`: keep one")
}

/// Gives each region that has objectives of its own a whole SLO for each request type.
fn apply_regional(root: &keys::Profile, plan: &mut Plan) -> Result<()> {
    let (types, any_streams) = (request::tables(root), plan.requests.iter().any(|it| it.stream));
    for (place, endpoint) in root.endpoint.tables().iter().enumerate() {
        for region in endpoint.region.tables().iter().filter(|region| region.slo.is_set()) {
            let node = &region.slo;
            refuse_all(
                &[
                    &node.output_tokens_per_s,
                    &node.cost_per_request,
                    &node.cost_per_million_output_tokens,
                ],
                "is judged for a whole endpoint: put it in [slo]",
            )?;
            check_that_it_applies(node, any_streams, None, plan)?;
            for objective in node.entries() {
                let is_a_type_s_too = types.iter().any(|it| it.slo.child(objective.key()).is_set());
                objective.ensure(
                    !is_a_type_s_too,
                    "is also in a request type's own `slo`, so which applies is unclear: keep one",
                )?;
            }
            let own = slo(node)?;
            let slos =
                plan.requests.iter().map(|request| merged(own.clone(), &request.slo)).collect();
            let targets = &mut plan.endpoints[place].regional_targets;
            targets.entry(region.key_as_name()?).or_default().slos = slos;
        }
    }
    Ok(())
}

fn check_that_it_applies(
    node: &keys::Objectives,
    streams: bool,
    unpriced: Option<&str>,
    plan: &Plan,
) -> Result<()> {
    if !streams {
        refuse_all(
            &[&node.itl, &node.tpot, &node.per_user_tokens_per_s],
            "can only be measured on a streamed reply: remove it, or use `e2e`",
        )?;
    }
    if plan.endpoints.iter().any(|endpoint| !endpoint.api.capabilities().has_output) {
        refuse_all(
            &[&node.output_tokens_per_s, &node.cost_per_million_output_tokens],
            "cannot apply, as embeddings have no output tokens: remove it",
        )?;
    }
    unpriced.map_or(Ok(()), |endpoint| {
        refuse_all(
            &[&node.cost_per_request, &node.cost_per_million_output_tokens],
            &format!("cannot be judged until endpoint \"{endpoint}\" has a `price`"),
        )
    })
}

/// A type's own objective replaces the general one of the same key, at every percentile.
fn merged(own: Slo, general: &Slo) -> Slo {
    let is_replaced = |metric| own.latencies.iter().any(|limit| limit.metric == metric);
    let inherited = general.latencies.iter().filter(|limit| !is_replaced(limit.metric));
    let mut latencies: Vec<_> = inherited.chain(&own.latencies).copied().collect();
    latencies.sort_by_key(|limit| (limit.metric, limit.percentile));
    Slo {
        latencies,
        max_error_rate: own.max_error_rate.or(general.max_error_rate),
        states_error_rate: own.states_error_rate || general.states_error_rate,
        min_goodput: own.min_goodput.or(general.min_goodput),
        min_per_user_tokens_per_s: own
            .min_per_user_tokens_per_s
            .or(general.min_per_user_tokens_per_s),
        totals: own.totals,
    }
}

fn slo(node: &keys::Objectives) -> Result<Slo> {
    let mut latencies = Vec::new();
    for (metric, key) in [
        (Metric::Ttft, &node.ttft),
        (Metric::FirstAnswer, &node.first_answer),
        (Metric::Itl, &node.itl),
        (Metric::Tpot, &node.tpot),
        (Metric::E2e, &node.e2e),
        (Metric::Session, &node.session),
    ] {
        latencies.extend(key.read(|table| limits(table, metric))?.unwrap_or_default());
    }
    let speed = |floor: &Node| floor.number(0.001..=1e12);
    Ok(Slo {
        latencies,
        max_error_rate: node.error_rate.read(Node::share)?,
        states_error_rate: node.error_rate.is_set(),
        min_goodput: node.goodput.read(Node::share)?,
        min_per_user_tokens_per_s: node.per_user_tokens_per_s.read(speed)?,
        totals: TotalsSlo {
            min_output_tokens_per_s: node.output_tokens_per_s.read(speed)?,
            max_cost_per_request: node.cost_per_request.read(Node::usd)?,
            max_cost_per_million_output_tokens: node
                .cost_per_million_output_tokens
                .read(Node::usd)?,
        },
    })
}

fn limits(table: &Node, metric: Metric) -> Result<Vec<LatencyLimit>> {
    let mut limits = BTreeMap::new();
    for entry in table.entries() {
        // TOML reads an unquoted p99.9 as the key 9 in a table p99.
        let decimals =
            entry.entries().map(|inner| (format!("{}.{}", entry.key(), inner.key()), inner));
        let plain = (!entry.value.is_object()).then(|| (entry.key().to_owned(), entry.clone()));
        for (name, limit) in decimals.chain(plain) {
            let percentile = percentile(&name).ok_or_else(|| {
                limit.error("a latency limit is at a percentile, such as p50, p95, p99.9 or p100")
            })?;
            if limits.insert(percentile, limit.time()?).is_some() {
                return Err(limit.error(format!("{name} is given twice: keep one")));
            }
        }
    }
    table.ensure(
        (1..=MAX_PERCENTILES).contains(&limits.len()),
        format_args!("needs 1 to {MAX_PERCENTILES} percentiles, such as {{ p95 = \"1.5s\" }}"),
    )?;
    Ok(limits
        .into_iter()
        .map(|(percentile, limit)| LatencyLimit { metric, percentile, limit })
        .collect())
}

/// p50, p99.9, or p999 for the same.
fn percentile(name: &str) -> Option<Share> {
    let digits = name.strip_prefix('p')?;
    let decimal = match digits.strip_prefix("99") {
        Some(decimals) if !digits.contains('.') => format!("99.{decimals}"),
        _ => digits.to_owned(),
    };
    share_of_percent(decimal.parse().ok()?).filter(|share| share.0 > 0)
}
