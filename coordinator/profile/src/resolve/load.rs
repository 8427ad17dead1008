//! `[load]`.

use common::plan::{Arrivals, Load, Pacing, Shape, Stage, Timeouts, Trace, TraceColumns};
use common::{Micros, Span};

use super::{Context, Names};
use crate::node::{Node, Result};

const MAX_USERS: u32 = 2_000_000;
const MAX_REQUESTS: u64 = 1_000_000_000_000;
/// Users that all connect in one instant overflow a server's accept queue.
const START_GAP: Micros = Micros(500);
const WARMUP: &str = "warmup";

pub fn load(node: &Node, context: &mut Context) -> Result<Load> {
    let staged = node.at("stage").items();
    let mut driver = node.one_of(&["rate", "concurrency", "trace"])?;
    for stage in &staged {
        let Some(level) = stage.one_of(&["rate", "concurrency"])? else { continue };
        let first = driver.get_or_insert(level.clone()).key();
        let complaint = format_args!("cannot go with `{first}`: a load and its stages use one");
        level.ensure(first == level.key(), complaint)?;
    }
    let driver = driver.ok_or_else(|| {
        node.fault("there is no load: give [load] a `rate`, a `concurrency` or a `trace`")
    })?;
    let pacing = pacing(node, driver.key(), context)?;

    let mut stages = if staged.is_empty() {
        let level = if node.has("trace") { 0.0 } else { level(&driver, driver.key(), false)? };
        vec![Stage::level("load", level, node.read("duration", Node::time)?)]
    } else {
        stages(node, &staged, driver.key())?
    };
    if let Some(length) = node.read(WARMUP, Node::time_or_zero)?.filter(|time| *time > Micros::ZERO)
    {
        let mut levels = stages.iter().flat_map(|stage| [stage.from, stage.to]);
        let level = levels.find(|level| *level > 0.0).unwrap_or(0.0);
        stages.insert(0, Stage { warmup: true, ..Stage::level(WARMUP, level, Some(length)) });
    }

    let replicate = node.value["regions"] == "replicate";
    if replicate {
        node.refuse(&["region_weights"], "applies only to regions = \"split\": remove it")?;
    }
    let weights = node.at("region_weights");
    let weights =
        weights.entries().map(|weight| Ok((weight.key_as_name()?, weight.count(1..=10_000)?)));
    let requests = node.read("requests", |count| count.whole(1..=MAX_REQUESTS))?;
    Ok(Load {
        shape: Shape { pacing, stages, requests },
        timeouts: timeouts(node)?,
        replicate,
        region_weights: weights.collect::<Result<_>>()?,
    })
}

/// `driver` is the key that sets the load: rate, concurrency or trace.
fn pacing(node: &Node, driver: &str, context: &mut Context) -> Result<Pacing> {
    let belonging: [(&[&str], &[&str]); 5] = [
        (&["arrivals", "burstiness"], &["rate"]),
        (&["think_time", "start"], &["concurrency"]),
        (&["speed", "window", "columns"], &["trace"]),
        (&["max_in_flight"], &["rate", "trace"]),
        (&["stage"], &["rate", "concurrency"]),
    ];
    for (keys, drivers) in belonging.iter().filter(|(_, drivers)| !drivers.contains(&driver)) {
        let drivers = drivers.join("` or `");
        node.refuse(keys, &format!("goes with `{drivers}`, not `{driver}`: remove it"))?;
    }
    let max_in_flight = node.read("max_in_flight", |most| most.count(1..=MAX_USERS))?;
    Ok(match driver {
        "rate" => Pacing::Arrivals { process: arrivals(node)?, max_in_flight },
        "trace" => Pacing::Trace { trace: trace(node, context)?, max_in_flight },
        _ => Pacing::Users {
            think_time: node.read("think_time", Node::time_distribution)?.unwrap_or_default(),
            start_gap: node.read("start", start_gap)?.unwrap_or(START_GAP),
        },
    })
}

fn start_gap(start: &Node) -> Result<Micros> {
    if start.str() == "at-once" {
        return Ok(Micros::ZERO);
    }
    start.ensure(start.str().contains('/'), "must be \"at-once\", or a rate such as \"100/s\"")?;
    Ok(Micros::from_secs_f64(1.0 / start.rate_per_s()?))
}

fn arrivals(node: &Node) -> Result<Arrivals> {
    let name = node.value["arrivals"].as_str();
    if name == Some("gamma") || (name.is_none() && node.has("burstiness")) {
        let shape = node.require("burstiness", "the gamma shape, such as 0.5; 1 is Poisson")?;
        return Ok(Arrivals::Gamma { shape: shape.number(0.01..=1_000.0)? });
    }
    node.refuse(&["burstiness"], "needs arrivals = \"gamma\"")?;
    Ok(node.read("arrivals", Node::choice)?.unwrap_or(Arrivals::Poisson))
}

fn level(node: &Node, driver: &str, may_be_zero: bool) -> Result<f64> {
    match driver {
        _ if may_be_zero && node.value.as_f64() == Some(0.0) => Ok(0.0),
        "rate" => node.rate_per_s(),
        _ => node.count((!may_be_zero).into()..=MAX_USERS).map(f64::from),
    }
}

fn stages(load: &Node, staged: &[Node], driver: &str) -> Result<Vec<Stage>> {
    load.refuse(&["duration"], "cannot go with stages: give each stage its own")?;
    let read_level = |table: &Node, key| table.read(key, |node| level(node, driver, true));
    // The level of [load] is where the first stage starts from, so that stage must use it.
    let first = &staged[0];
    if first.has(driver) && (first.flag("ramp") != Some(true) || first.has("from")) {
        let complaint =
            format!("has no effect beside stages: set a stage's, as load.stage.0.{driver}");
        load.refuse(&[driver], &complaint)?;
    }
    let mut names = Names::default();
    if load.has(WARMUP) {
        names.0.insert(WARMUP.into());
    }
    let mut before = read_level(load, driver)?;
    let mut stages = Vec::new();
    for (index, node) in staged.iter().enumerate() {
        if before.is_none() {
            node.require(driver, "the first stage's level")?;
        }
        let to = read_level(node, driver)?.or(before).unwrap_or_default();
        let from = match (read_level(node, "from")?, node.flag("ramp")) {
            (Some(_), Some(false)) => return Err(node.at("from").invalid("needs ramp = true")),
            (Some(from), _) => from,
            (None, Some(true)) => before.unwrap_or(0.0),
            (None, _) => to,
        };
        if index + 1 < staged.len() || from != to || to == 0.0 {
            node.require("duration", "its length; only a last, steady stage may go without")?;
        }
        let name = names.of(node, format!("stage-{}", index + 1))?;
        stages.push(Stage {
            name,
            from,
            to,
            duration: node.read("duration", Node::time)?,
            warmup: false,
        });
        before = Some(to);
    }
    if stages.iter().all(|stage| stage.from.max(stage.to) == 0.0) {
        return Err(first.fault(format!("every stage has a `{driver}` of 0: raise one")));
    }
    Ok(stages)
}

fn trace(load: &Node, context: &mut Context) -> Result<Trace> {
    let (window, columns) = (load.at("window"), load.at("columns"));
    let from = window.read("from", Node::time_or_zero)?.unwrap_or(Micros::ZERO);
    let until = window.read("until", Node::time)?.unwrap_or(Micros::NEVER);
    window.at("until").ensure(from < until, "must be later than `from`")?;
    let one = |unit: &Node| {
        let time = humantime::parse_duration(&format!("1{}", unit.str()));
        time.map(Micros::from).map_err(|error| unit.invalid(error))
    };
    Ok(Trace {
        path: context.existing_file(&load.at("trace"))?,
        speed: load.read("speed", |speed| speed.number(0.001..=1_000_000.0))?.unwrap_or(1.0),
        window: Span { from, until },
        columns: TraceColumns {
            time: columns.read("time", Node::text)?,
            time_unit: columns.read("time_unit", one)?,
            time_format: columns.read("time_format", Node::text)?,
            input_tokens: columns.read("input_tokens", Node::text)?,
            output_tokens: columns.read("output_tokens", Node::text)?,
            request: columns.read("request", Node::text)?,
        },
    })
}

fn timeouts(load: &Node) -> Result<Timeouts> {
    let default = Timeouts::default();
    Ok(Timeouts {
        total: load.read("timeout", Node::time)?.unwrap_or(default.total),
        connect: load.read("connect_timeout", Node::time)?.unwrap_or(default.connect),
        first_token: load
            .read("first_token_timeout", Node::time_or_never)?
            .unwrap_or(default.first_token),
        idle: load.read("idle_timeout", Node::time_or_never)?.unwrap_or(default.idle),
    })
}
