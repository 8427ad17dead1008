//! What was tested, in a title and a few lines.

use std::collections::BTreeSet;

use common::assessment::Objective;
use common::plan::{Sessions, Setting};
use common::{Count, Money, ratio};

use crate::Report;
use crate::figures::Group;
use crate::study::{Study, StudyKind, round_level};
use crate::summary::Summary;
use crate::text::{about, count, counted, shorten, some_of, usd};

const MAX_LISTED: usize = 4;
const MAX_NAME: usize = 80;
const MAX_TITLE: usize = 140;

fn labels(summary: &Summary) -> Vec<String> {
    let labels = summary.config.labels.iter();
    labels.map(|(key, value)| shorten(&format!("{key}={value}"), MAX_NAME)).collect()
}

fn describe_grid(report: &Report, study: &Study) -> String {
    let keys = Vec::from_iter(report.plan().variant.settings.iter().map(|it| it.key.as_str()));
    let keys = shorten(&keys.join(" by "), MAX_TITLE);
    match study.kind {
        StudyKind::Search => format!("search for the highest {}, by {keys}", study.axis),
        StudyKind::Sweep if study.levels.len() > 1 => format!("grid of {} by {keys}", study.axis),
        StudyKind::Sweep => format!("sweep of {keys}"),
    }
}

/// Each of a grid's keys with its values.
fn varied(report: &Report) -> Vec<String> {
    let of_key = |(place, first): (usize, &Setting)| {
        let mut seen = BTreeSet::new();
        let values = report.plan().variants().map(|plan| &plan.variant.settings[place].value);
        about(&first.key, &some_of(&Vec::from_iter(values.filter(|&it| seen.insert(it)))))
    };
    report.plan().variant.settings.iter().enumerate().map(of_key).collect()
}

/// The models that an endpoint was asked for, of which only a grid has several.
fn models(report: &Report, endpoint: usize) -> String {
    let mut seen = BTreeSet::new();
    let models =
        report.plan().variants().map(|plan| &plan.endpoints[endpoint].default_target.model);
    some_of(&Vec::from_iter(models.filter(|&it| seen.insert(it)).map(|it| shorten(it, MAX_NAME))))
}

/// Such as `llama-70b (gpu=h100): sweep of concurrency`.
pub fn title(report: &Report) -> String {
    let (summary, endpoints) = (&report.summary, &report.plan().endpoints);
    let names = endpoints.iter().map(|it| match &it.default_target.model {
        model if model.is_empty() || endpoints.len() > 1 => shorten(&it.name, MAX_NAME),
        _ => models(report, 0),
    });
    let mut subject = some_of(&Vec::from_iter(names));
    if !summary.config.labels.is_empty() {
        subject += &format!(" ({})", some_of(&labels(summary)));
    }
    let measured = summary.config.load_model.stages.iter().filter(|it| !it.ends_with("(warm-up)"));
    let load = match (&summary.study, &Vec::from_iter(measured)[..]) {
        (Some(study), _) if study.is_grid() => describe_grid(report, study),
        (Some(study), _) if study.kind == StudyKind::Sweep => format!("sweep of {}", study.axis),
        (Some(study), _) => format!("search for the highest {}", study.axis),
        (None, [stage]) => stage.to_string(),
        (None, stages) => counted(stages.len() as u64, "stage"),
    };
    about(&shorten(&subject, MAX_TITLE), &load)
}

/// The first few lines under one label, and how many more there are.
fn listed(label: &'static str, mut lines: Vec<String>) -> Vec<(&'static str, String)> {
    if lines.len() > MAX_LISTED + 1 {
        let more = lines.split_off(MAX_LISTED).len();
        lines.push(format!("and {} more", count(more as u64)));
    }
    (0..).zip(lines).map(|(place, line)| (if place == 0 { label } else { "" }, line)).collect()
}

fn endpoints(report: &Report) -> Vec<String> {
    let endpoints = &report.plan().endpoints;
    let lines = endpoints.iter().enumerate().map(|(index, endpoint)| {
        let target = &endpoint.default_target;
        let is_nameless =
            endpoint.name == target.model || (endpoints.len() == 1 && endpoint.name == "default");
        let name = if is_nameless { "" } else { &endpoint.name };
        let place = [models(report, index), shorten(&target.url, MAX_NAME)];
        let place = Vec::from_iter(place.into_iter().filter(|it| !it.is_empty())).join(" at ");
        let gpus = endpoint.gpus.map(|gpus| format!(", on {}", counted(gpus.into(), "GPU")));
        let line = format!("{place} ({} API){}", endpoint.api, gpus.unwrap_or_default());
        about(&shorten(name, MAX_NAME), line.trim())
    });
    lines.collect()
}

/// The mean tokens in and out of a success.
fn lengths(group: &Group) -> Option<[u64; 2]> {
    let mean = |tokens| ratio(tokens, group.requests.succeeded).map(|it| it.round() as u64);
    Some([mean(group.tokens.input)?, mean(group.tokens.output)?])
}

fn recorded(sessions: &Sessions, summary: &Summary) -> String {
    let name = sessions.path.file_name().unwrap_or_default().to_string_lossy();
    let number = counted(sessions.corpus.sessions, "recorded session");
    let mut line = format!("{number} from {}", shorten(&name, MAX_NAME));
    line.extend((sessions.speed != 1.0).then(|| format!(", at {}x", sessions.speed)));
    line.extend(sessions.max_idle.map(|most| format!(", with pauses of at most {most}")));
    line.extend(lengths(&summary.overall).map(|[input, output]| {
        format!(" (on average {} in and {} out)", count(input), count(output))
    }));
    line
}

fn requests(summary: &Summary) -> Vec<String> {
    let of_steps = Vec::from_iter(summary.by_stage.values().filter_map(lengths));
    let ends = [0, 1].map(|side| {
        let lengths = || of_steps.iter().map(|it| it[side]);
        (lengths().min().unwrap_or(0), lengths().max().unwrap_or(0))
    });
    // The profile's own lengths say nothing of steps that set theirs.
    if summary.study.is_some() && ends.iter().any(|(least, most)| 2 * most > 3 * least) {
        let [input, output] = ends.map(|(least, most)| match least == most {
            true => count(most),
            false => format!("{} to {}", count(least), count(most)),
        });
        return vec![format!("{input} tokens in and {output} out on average, by step")];
    }
    let types = &summary.config.workload.0;
    let lines = types.iter().map(|(name, asked)| {
        let group = summary.by_request.0.iter().find(|(known, _)| known == name);
        let measured = group.and_then(|(_, group)| lengths(group)).map(|[input, output]| {
            format!(" (on average {} in and {} out)", count(input), count(output))
        });
        let line = format!(
            "{} in; at most {} out{}",
            shorten(&asked.input, MAX_NAME),
            asked.output_tokens,
            measured.unwrap_or_default()
        );
        about(&shorten(if types.len() > 1 { name } else { "" }, MAX_NAME), &line)
    });
    lines.collect()
}

fn load(summary: &Summary) -> String {
    let model = &summary.config.load_model;
    let levels = summary.study.as_ref().and_then(|study| {
        let levels = || study.steps.iter().map(|step| step.level);
        let (least, most) = (levels().reduce(f64::min)?, levels().reduce(f64::max)?);
        let steps = counted(study.steps.len() as u64, "step");
        Some(match least == most {
            true => format!("{steps} at {}", study.describe(most)),
            false => format!("{steps} from {} to {}", round_level(least), study.describe(most)),
        })
    });
    let names = BTreeSet::from_iter(summary.workers.iter().map(|worker| &worker.name));
    let mut workers = counted(names.len() as u64, "worker");
    if summary.by_region.0.len() > 1 {
        workers += &format!(" in {} regions", summary.by_region.0.len());
    }
    let levels = levels.unwrap_or_else(|| some_of(&model.stages));
    format!("{levels}; {}; sent by {workers}", model.pacing)
}

fn slo(summary: &Summary) -> Option<String> {
    let mut objectives = Vec::<(Objective, Vec<String>)>::new();
    for judged in &summary.slo {
        let limit = judged.check.limit.to_string();
        match objectives.iter_mut().find(|(known, _)| *known == judged.objective) {
            Some((_, limits)) if limits.contains(&limit) || limits.len() > MAX_LISTED => {}
            Some((_, limits)) => limits.push(limit),
            None => objectives.push((judged.objective, vec![limit])),
        }
    }
    let described = objectives.iter().map(|(objective, limits)| {
        use Objective::{Checks, Goodput, OutputTokensPerS, PerUserTokensPerS};
        let is_floor = matches!(objective, Goodput | Checks | PerUserTokensPerS | OutputTokensPerS);
        let limits = match &limits[..] {
            [least, ..] if limits.len() > MAX_LISTED => format!("{least} or others"),
            limits => limits.join(" or "),
        };
        format!("{objective} {} {limits}", if is_floor { "≥" } else { "≤" })
    });
    described.reduce(|first, next| format!("{first}, {next}"))
}

/// Hardware that is priced by the hour costs the same with or without the test, so nothing was spent.
fn cost(report: &Report) -> Option<String> {
    let (summary, hours) = (&report.summary, report.run.log().time_cost);
    let total = usd(summary.spend.spend_usd?);
    let tokens = Money(report.run.total(Count::CostPicodollars));
    let mut line = match (tokens, hours) {
        (_, Money::ZERO) => format!("{total} spent on tokens"),
        (Money::ZERO, _) => format!("{total} of the hardware's time, at its hourly price"),
        _ => format!("{total}: {tokens} spent on tokens, and {hours} of the hardware's time"),
    };
    line.extend(summary.spend.max_spend_usd.map(|cap| format!(", under a cap of {}", usd(cap))));
    if summary.unmeasured_requests > 0 {
        let others = counted(summary.unmeasured_requests, "unmeasured request");
        line += &format!("; this includes {others}");
    }
    Some(line)
}

/// Labelled lines. A line with no label continues the one before.
pub fn facts(report: &Report) -> Vec<(&'static str, String)> {
    let summary = &report.summary;
    let labels = Some(labels(summary)).filter(|labels| !labels.is_empty());
    let pacing = &report.plan().load.shape.pacing;
    let is_alike = report.plan().variants().all(|plan| plan.load.shape.pacing == *pacing);
    let of_first_variant = if is_alike { "" } else { ". That is the first variant's pacing" };
    let rest = [
        ("Load", Some(load(summary) + of_first_variant)),
        ("SLO", slo(summary)),
        ("Labels", labels.map(|labels| labels.join(", "))),
        ("Cost", cost(report)),
    ];
    let sessions = report.plan().load.sessions.as_ref();
    let requests = sessions.map_or_else(|| requests(summary), |it| vec![recorded(it, summary)]);
    let lists = [
        listed("Endpoint", endpoints(report)),
        listed("Requests", requests),
        listed("Varied", varied(report)),
    ];
    let rest = rest.into_iter().filter_map(|(label, line)| Some((label, line?)));
    lists.into_iter().flatten().chain(rest).collect()
}
