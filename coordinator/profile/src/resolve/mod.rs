//! Gives a checked profile its meaning: defaults, units, and the rules between keys.

mod body;
mod credentials;
mod endpoint;
mod load;
mod price;
mod price_file;
mod request;
mod settings;
mod slo;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use common::plan::{JsonObject, Plan};
use common::{Money, Secrets};

use crate::cap::{costs_money, unpriced};
use crate::node::{KeyPath, Node, Result};

/// What resolving needs, and what it learns, beside the plan.
#[derive(Default)]
pub struct Context {
    base_dir: PathBuf,
    price_files: BTreeMap<PathBuf, JsonObject>,
    /// The price file of each endpoint and region, where it has one.
    endpoint_price_files: BTreeSet<Option<PathBuf>>,
    pub inline_secrets: Secrets,
    /// What the resolved profile says in place of secrets and relative paths.
    pub rewrites: Vec<(KeyPath, String)>,
}

impl Context {
    fn path(&mut self, node: &Node) -> Result<PathBuf> {
        let text = node.text()?;
        let in_home =
            text.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let path = std::path::absolute(in_home.unwrap_or(self.base_dir.join(text)))
            .map_err(|error| node.invalid(format_args!("is not a usable path: {error}")))?;
        self.rewrites.push((node.path.clone(), path.display().to_string()));
        Ok(path)
    }

    fn existing_file(&mut self, node: &Node) -> Result<PathBuf> {
        let path = self.path(node)?;
        let problem = match path.metadata() {
            Ok(found) if found.is_dir() => "it is a directory".into(),
            Ok(_) => return Ok(path),
            Err(error) => format!("{error}; paths are relative to the profile"),
        };
        Err(node.fault(format!("cannot read {}: {problem}", path.display())))
    }
}

/// The names of a list's items, which are unique.
#[derive(Default)]
struct Names(BTreeSet<String>);

impl Names {
    fn of(&mut self, item: &Node, default: String) -> Result<String> {
        let name = item.read("name", Node::name)?.unwrap_or(default);
        if !self.0.insert(name.clone()) {
            let complaint = format!("\"{name}\" is taken: give each {} its own", item.key());
            return Err(item.at("name").invalid(complaint));
        }
        Ok(name)
    }
}

pub fn plan(root: &Node, base_dir: &Path) -> Result<(Plan, Context)> {
    let mut context = Context { base_dir: base_dir.into(), ..Context::default() };
    let endpoints = endpoint::endpoints(&root.at("endpoint"), &mut context)?;
    let labels = root.at("labels");
    let labels = labels.entries().map(|label| Ok((label.key_as_name()?, label.to_text())));
    let mut plan = Plan {
        seed: root.at("seed").whole(0..=u64::MAX)?,
        labels: labels.collect::<Result<_>>()?,
        load: load::load(&root.at("load"), &mut context)?,
        requests: request::request_types(&root.at("request"), &endpoints, &mut context)?,
        endpoints,
        stop_rules: settings::stop_rules(&root.at("stop"))?,
        cold_start: root.flag("cold_start").unwrap_or(false),
        tokenizer: root.read("tokenizer", |node| settings::tokenizer(node, &mut context))?,
        event_times: root.flag("event_times").unwrap_or(false),
        telemetry: settings::telemetry(&root.at("telemetry"), &mut context)?,
        ..Plan::default()
    };
    plan.cache = settings::cache(&root.at("cache"), &plan.requests)?;
    slo::apply(root, &mut plan)?;
    apply_budget(&root.at("budget"), &mut plan)?;
    if plan.cold_start && plan.load.shape.stages[0].warmup {
        return Err(root.at("load").at("warmup").invalid("cannot go with `cold_start`: keep one"));
    }
    check_that_it_ends(&root.at("load"), &plan)?;
    context.check_service_tiers(root, &plan)?;
    Ok((plan, context))
}

fn apply_budget(budget: &Node, plan: &mut Plan) -> Result<()> {
    let Some(cap) = budget.get("max_spend") else { return Ok(()) };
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

fn check_that_it_ends(load: &Node, plan: &Plan) -> Result<()> {
    let shape = &plan.load.shape;
    let is_timed = shape.stages.iter().all(|stage| stage.duration.is_some());
    let spends = plan.endpoints.iter().any(|endpoint| {
        let of_endpoint = endpoint.default_target.price.as_ref();
        let mut prices =
            plan.requests.iter().filter_map(|request| request.price.as_ref().or(of_endpoint));
        prices.any(costs_money)
    });
    if is_timed
        || shape.requests.is_some()
        || load.has("trace")
        || (plan.max_spend.is_some() && spends)
    {
        return Ok(());
    }
    Err(load.at("stage").items().last().unwrap_or(load).fault(
        "the load never ends: give it `duration` or `requests`, or a `max_spend` that it uses up",
    ))
}
