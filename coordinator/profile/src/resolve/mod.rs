//! Gives a checked profile its meaning: defaults, units, and the rules between keys.

mod agent;
mod body;
mod connection;
mod context;
mod credentials;
mod dataset;
mod endpoint;
mod load;
mod names;
mod price;
mod request;
mod sessions;
mod settings;
mod slo;

use std::path::Path;

use common::Money;
use common::plan::Plan;

use self::context::Context;
pub use self::credentials::holds_secret;
pub use self::price::check_overrides as check_price_overrides;
use crate::cap::{costs_money, unpriced};
use crate::keys;
use crate::node::Result;

pub fn plan(root: &keys::Profile, base_dir: &Path) -> Result<(Plan, Context)> {
    let mut context = Context::new(base_dir);
    let endpoints = endpoint::endpoints(root, &mut context)?;
    let labels = root.labels.entries().map(|label| Ok((label.key_as_name()?, label.to_text())));
    let mut plan = Plan {
        seed: root.seed.whole(0..=u64::MAX)?,
        labels: labels.collect::<Result<_>>()?,
        load: load::load(&root.load, &mut context)?,
        requests: request::request_types(root, &endpoints, &mut context)?,
        endpoints,
        stop_rules: settings::stop_rules(&root.stop)?,
        cold_start: root.cold_start.flag().unwrap_or(false),
        tokenizer: root.tokenizer.read(|node| settings::tokenizer(node, &mut context))?,
        event_times: root.event_times.flag().unwrap_or(false),
        telemetry: settings::telemetry(&root.telemetry, &mut context)?,
        ..Plan::default()
    };
    sessions::check_rest(root)?;
    plan.cache = settings::cache(&root.cache, &plan.requests)?;
    price::apply(root, &mut plan, &mut context)?;
    slo::apply(root, &mut plan)?;
    apply_budget(&root.budget, &mut plan)?;
    if plan.cold_start && plan.load.shape.stages[0].warmup {
        return Err(root.load.warmup.invalid("cannot go with `cold_start`: keep one"));
    }
    agent::apply(root, &mut plan)?;
    check_that_it_ends(&root.load, &plan)?;
    Ok((plan, context))
}

fn apply_budget(budget: &keys::Budget, plan: &mut Plan) -> Result<()> {
    let Some(cap) = budget.max_spend.if_set() else { return Ok(()) };
    plan.uncapped = cap.value.is_string();
    if plan.uncapped {
        return Ok(());
    }
    plan.max_spend = Some(cap.usd()?);
    cap.ensure(plan.max_spend > Some(Money::ZERO), "must be above zero, or \"unlimited\"")?;
    unpriced(plan).map_or(Ok(()), |endpoint| {
        Err(cap.invalid(format_args!(
            "cannot be kept, as the price of endpoint \"{endpoint}\" is unknown: give it `price` \
             in US dollars per million tokens, or choose \"unlimited\""
        )))
    })
}

fn check_that_it_ends(load: &keys::Load, plan: &Plan) -> Result<()> {
    let shape = &plan.load.shape;
    let spends = plan.endpoints.iter().any(|endpoint| {
        let of_endpoint = endpoint.default_target.price.as_ref();
        let mut prices =
            plan.requests.iter().filter_map(|request| request.price.as_ref().or(of_endpoint));
        prices.any(costs_money)
    });
    if shape.has_length() || plan.load.has_a_recording() || (plan.max_spend.is_some() && spends) {
        return Ok(());
    }
    Err(load.stage.node.items().last().unwrap_or(load).error(
        "the load never ends: give it `duration` (a time, or \"auto\") or `requests`, or a `max_spend` that it uses up",
    ))
}
