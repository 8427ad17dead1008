//! `[load]`.

use common::plan::{Arrivals, Load, Pacing, Shape, Stage, Timeouts, Trace, TraceColumns};
use common::study::AUTO_LENGTH;
use common::{Micros, Span};

use super::context::Context;
use super::names::UniqueNames;
use super::sessions;
use crate::keys;
use crate::node::{Node, Result, one_of, refuse_all};

const MAX_USERS: u32 = 2_000_000;
const MAX_RETRIES: u32 = 100;
const MAX_REQUESTS: u64 = 1_000_000_000_000;
/// Users that all connect in one instant overflow a server's accept queue.
const START_GAP: Micros = Micros(500);
pub const WARMUP: &str = "warmup";

/// What sets the load.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum Mode {
    Rate,
    Concurrency,
    Trace,
}

impl Mode {
    /// The mode of whichever key of `level` is set.
    fn of(level: &keys::Level) -> Self {
        if level.rate.is_set() { Self::Rate } else { Self::Concurrency }
    }

    fn key<'n, 'a>(self, level: &'n keys::Level<'a>) -> &'n Node<'a> {
        if self == Self::Rate { &level.rate } else { &level.concurrency }
    }
}

fn mode(load: &keys::Load, stages: &[keys::Stage]) -> Result<Mode> {
    let key = one_of(&[&load.level.rate, &load.level.concurrency, &load.trace])?;
    let mut mode =
        key.map(|_| if load.trace.is_set() { Mode::Trace } else { Mode::of(&load.level) });
    for keys::Stage { level, .. } in stages {
        let Some(key) = one_of(&[&level.rate, &level.concurrency])? else { continue };
        let first = *mode.get_or_insert(Mode::of(level));
        let problem = format_args!("cannot go with `{first}`: a load and its stages use one");
        key.ensure(first == Mode::of(level), problem)?;
    }
    mode.ok_or_else(|| match load.sessions.is_set() {
        true => load.error("`sessions` needs a `concurrency` or a `rate`, which count sessions"),
        false => load.error("there is no load: give [load] a `rate`, a `concurrency` or a `trace`"),
    })
}

pub fn load(node: &keys::Load, context: &mut Context) -> Result<Load> {
    let (staged, sessions) = (node.stage.tables(), sessions::sessions(node, context)?);
    let mode = mode(node, &staged)?;
    let pacing = pacing(node, mode, context)?;

    let auto_length = node.duration.str() == keys::AUTO;
    let mut stages = if staged.is_empty() {
        let level = mode.key(&node.level).read(|key| level(key, mode, false))?;
        node.duration.ensure(
            !auto_length || mode != Mode::Trace,
            "cannot be \"auto\" for a trace: give a time",
        )?;
        let duration =
            if auto_length { Some(AUTO_LENGTH) } else { node.duration.read(Node::time)? };
        vec![Stage::level("load", level.unwrap_or(0.0), duration)]
    } else {
        stages(node, &staged, mode)?
    };
    if let Some(length) = node.warmup.read(Node::time_or_zero)?.filter(|time| *time > Micros::ZERO)
    {
        let mut levels = stages.iter().flat_map(|stage| [stage.from, stage.to]);
        let level = levels.find(|level| *level > 0.0).unwrap_or(0.0);
        stages.insert(0, Stage { warmup: true, ..Stage::level(WARMUP, level, Some(length)) });
    }

    let replicate = node.regions.str() == keys::REPLICATE;
    if replicate {
        node.region_weights.refuse("applies only to regions = \"split\": remove it")?;
    }
    let weights = &node.region_weights;
    let weights =
        weights.entries().map(|weight| Ok((weight.key_as_name()?, weight.count(1..=10_000)?)));
    let requests = node.requests.read(|count| count.whole(1..=MAX_REQUESTS))?;
    Ok(Load {
        shape: Shape { pacing, stages, requests },
        sessions,
        auto_length,
        midway: false,
        timeouts: timeouts(node)?,
        retries: node.retries.read(|retries| retries.count(0..=MAX_RETRIES))?.unwrap_or(0),
        replicate,
        region_weights: weights.collect::<Result<_>>()?,
    })
}

fn pacing(node: &keys::Load, mode: Mode, context: &mut Context) -> Result<Pacing> {
    let modes_of_keys: [(&[&Node], &[Mode]); _] = [
        (&[&node.arrivals, &node.burstiness], &[Mode::Rate]),
        (&[&node.think_time, &node.start], &[Mode::Concurrency]),
        (&[&node.window, &node.columns], &[Mode::Trace]),
        (&[&node.max_in_flight], &[Mode::Rate, Mode::Trace]),
        (&[&node.stage.node], &[Mode::Rate, Mode::Concurrency]),
    ];
    for (keys, modes) in modes_of_keys.iter().filter(|(_, modes)| !modes.contains(&mode)) {
        let modes = modes.iter().map(Mode::to_string).collect::<Vec<_>>().join("` or `");
        refuse_all(keys, &format!("goes with `{modes}`, not `{mode}`: remove it"))?;
    }
    let max_in_flight = node.max_in_flight.read(|limit| limit.count(1..=MAX_USERS))?;
    Ok(match mode {
        Mode::Rate => Pacing::Arrivals { process: arrivals(node)?, max_in_flight },
        Mode::Trace => Pacing::Trace { trace: trace(node, context)?, max_in_flight },
        Mode::Concurrency => Pacing::Users {
            think_time: node.think_time.distribution()?.unwrap_or_default(),
            start_gap: node.start.read(start_gap)?.unwrap_or(START_GAP),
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

fn arrivals(node: &keys::Load) -> Result<Arrivals> {
    let name = node.arrivals.value.as_str();
    if name == Some(keys::GAMMA) || (name.is_none() && node.burstiness.is_set()) {
        let shape = node.burstiness.require("the gamma shape, such as 0.5; 1 is Poisson")?;
        return Ok(Arrivals::Gamma { shape: shape.number(0.01..=1_000.0)? });
    }
    node.burstiness.refuse("needs arrivals = \"gamma\"")?;
    Ok(node.arrivals.read(Node::choice)?.unwrap_or(Arrivals::Poisson))
}

fn level(node: &Node, mode: Mode, may_be_zero: bool) -> Result<f64> {
    match mode {
        _ if may_be_zero && node.value.as_f64() == Some(0.0) => Ok(0.0),
        Mode::Rate => node.rate_per_s(),
        _ => node.count((!may_be_zero).into()..=MAX_USERS).map(f64::from),
    }
}

fn stages(load: &keys::Load, staged: &[keys::Stage], mode: Mode) -> Result<Vec<Stage>> {
    load.duration.refuse("cannot go with stages: give each stage its own")?;
    let read_level = |key: &Node| key.read(|key| level(key, mode, true));
    // A level in [load] matters only if the first stage keeps it or ramps from it.
    let first = &staged[0];
    if mode.key(&first.level).is_set() && (first.ramp.flag() != Some(true) || first.from.is_set()) {
        let problem = format!("has no effect beside stages: set a stage's, as load.stage.0.{mode}");
        mode.key(&load.level).refuse(&problem)?;
    }
    let mut names = UniqueNames::default();
    if load.warmup.is_set() {
        names.reserve(WARMUP);
    }
    let mut before = read_level(mode.key(&load.level))?;
    let mut stages = Vec::new();
    for (index, node) in staged.iter().enumerate() {
        if before.is_none() {
            mode.key(&node.level).require("the first stage's level")?;
        }
        let to = read_level(mode.key(&node.level))?.or(before).unwrap_or_default();
        let from = match (read_level(&node.from)?, node.ramp.flag()) {
            (Some(_), Some(false)) => return Err(node.from.invalid("needs ramp = true")),
            (Some(from), _) => from,
            (None, Some(true)) => before.unwrap_or(0.0),
            (None, _) => to,
        };
        if index + 1 < staged.len() || from != to || to == 0.0 {
            node.duration.require("its length; only a last, steady stage may go without")?;
        }
        let name = names.take(&node.name, format!("stage-{}", index + 1))?;
        stages.push(Stage {
            name,
            from,
            to,
            duration: node.duration.read(Node::time)?,
            warmup: false,
        });
        before = Some(to);
    }
    if stages.iter().all(|stage| stage.from.max(stage.to) == 0.0) {
        return Err(first.error(format!("every stage has a `{mode}` of 0: raise one")));
    }
    Ok(stages)
}

fn trace(load: &keys::Load, context: &mut Context) -> Result<Trace> {
    let (window, columns) = (&load.window, &load.columns);
    let from = window.from.read(Node::time_or_zero)?.unwrap_or(Micros::ZERO);
    let until = window.until.read(Node::time)?.unwrap_or(Micros::NEVER);
    window.until.ensure(from < until, "must be later than `from`")?;
    let one = |unit: &Node| {
        let time = humantime::parse_duration(&format!("1{}", unit.str()));
        time.map(Micros::from).map_err(|error| unit.invalid(error))
    };
    Ok(Trace {
        path: context.existing_file(&load.trace)?,
        speed: sessions::speed(load)?,
        window: Span { from, until },
        columns: TraceColumns {
            time: columns.time.read(Node::text)?,
            time_unit: columns.time_unit.read(one)?,
            time_format: columns.time_format.read(Node::text)?,
            input_tokens: columns.input_tokens.read(Node::text)?,
            output_tokens: columns.output_tokens.read(Node::text)?,
            request: columns.request.read(Node::text)?,
            prompt: columns.prompt.read(Node::text)?.filter(|name| name != keys::NO_COLUMN),
            generates_prompts: columns.prompt.str() == keys::NO_COLUMN,
            block_tokens: columns.block_tokens.read(|tokens| tokens.count(1..=1_000_000))?,
        },
    })
}

fn timeouts(load: &keys::Load) -> Result<Timeouts> {
    let default = Timeouts::default();
    Ok(Timeouts {
        total: load.timeout.read(Node::time)?.unwrap_or(default.total),
        connect: load.connect_timeout.read(Node::time)?.unwrap_or(default.connect),
        first_token: load
            .first_token_timeout
            .read(Node::time_or_never)?
            .unwrap_or(default.first_token),
        idle: load.idle_timeout.read(Node::time_or_never)?.unwrap_or(default.idle),
    })
}
