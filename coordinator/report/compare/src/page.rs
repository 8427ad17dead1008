//! A comparison as one page.

use common::assessment::Outcome;
use maud::{Markup, html};
use report::chart::{Chart, Color, MAX_SHOWN, Point, Style, Unit};
use report::layout::{banner, charts, document, facts, folded, remark, section, tables};
use report::text::{about, counted, date, plain, some_of};
use report::{LoadCurve, Table, by_load, frontier};

use crate::claim::{self, MAIN_FIGURES};
use crate::comparison::Comparison;
use crate::decision::Verdict;
use crate::describe::describe_value;
use crate::figure::Figure;
use crate::finding::{Leaning, level};
use crate::load::MeasuredLoad;
use crate::output::{Block, gate_sentence};
use crate::overview;
use crate::setup::Setup;
use crate::trend::{Series, Trend};

/// More runs than this do not fit side by side.
const MAX_COLUMNS: usize = 4;
// These keep the page quick, however many the runs, workloads, request types and regions.
const MAX_WORKLOADS: usize = 12;
const MAX_PARTS: usize = 8;
const MAX_TREND_CHARTS: usize = 24;
const MAX_DETAILED_LOADS: usize = 250;

fn unit(figure: Figure) -> Unit {
    match figure.unit() {
        "ms" => Unit::Milliseconds,
        "usd" => Unit::Dollars,
        "fraction" => Unit::Share,
        _ => Unit::Number,
    }
}

fn title(figure: Figure) -> String {
    match figure {
        Figure::OutputTokensPerS => "Output tokens a second".into(),
        Figure::PerUserTokensPerS => "Tokens a second for each user".into(),
        Figure::CostPerMillionOutputTokens => "Cost of a million output tokens".into(),
        _ => claim::noun(figure)[..1].to_uppercase() + &claim::noun(figure)[1..],
    }
}

fn measured(x: usize, value: f64, interval: Option<[f64; 2]>) -> Point {
    interval.into_iter().fold(Point::new(x as f64, Some(value)), Point::within)
}

fn doubted(point: Point, doubt: Option<&str>) -> Point {
    point.judged(doubt.map(|_| Outcome::Undecided)).noted(doubt.unwrap_or_default())
}

fn trend_chart(trend: &Trend, series: &Series) -> Chart {
    let Series { figure, part, load, values, changes, levels } = series;
    let heading = about(&trend.name, &about(part, &title(*figure)));
    let heading = load.iter().fold(heading, |heading, load| format!("{heading}, at {load}"));
    let mut chart =
        Chart::new(&heading, (Unit::Number, ""), unit(*figure)).along(trend.runs.clone());
    let points = values.iter().enumerate().filter_map(|(place, value)| {
        let value = value.as_ref()?;
        let point = measured(place, value.value, value.interval);
        let started = trend.started[place].as_deref().map(date).unwrap_or_default();
        Some(doubted(point.noted(&started), value.doubt.as_deref()))
    });
    let name =
        if load.is_some() { "each run, with its 95% interval" } else { "each run, with its range" };
    chart.add(name, Style::Marks, points).of(&trend.name);
    let levels = levels.iter().enumerate().map(|(place, level)| (place as f64, *level));
    chart.add("median", Style::Line, levels).colored(Color::Neutral);
    for change in changes {
        chart.mark(change.place as f64, &change.run);
        let [from, to] = [change.before, change.after].map(|it| describe_value(*figure, it));
        chart = chart.explained(&format!("At {} it went from {from} to {to}.", change.run));
    }
    chart
}

/// The whole endpoints' figures and whatever changed come first, and the rest on request.
fn trends(trends: &[Trend]) -> Markup {
    let all = trends.iter().flat_map(|trend| trend.series.iter().map(move |it| (trend, it)));
    let is_dull = |series: &Series| {
        let is_zero = series.values.iter().flatten().all(|it| it.value == 0.0);
        series.changes.is_empty() && (is_zero || series.figure == Figure::ReplyLength)
    };
    let mut all = Vec::from_iter(all.filter(|(_, series)| !is_dull(series)));
    all.sort_by_key(|(_, series)| (series.changes.is_empty(), !series.part.is_empty()));
    let left_out = all.split_off(MAX_TREND_CHARTS.min(all.len())).len();
    let (main, rest): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|(_, it)| it.part.is_empty() || !it.changes.is_empty());
    let draw = |some: Vec<(&Trend, &Series)>| {
        charts(some.into_iter().map(|(trend, it)| trend_chart(trend, it)))
    };
    let how = "Runs are in the order that they started. A dashed line marks the first run at a new level.";
    let more = format!("{left_out} more series are in --format json.");
    section(
        "Over time",
        &[
            remark(if main.is_empty() { "" } else { how }),
            draw(main),
            folded("Each request type and region", draw(rest)),
            remark(if left_out == 0 { "" } else { &more }),
        ],
    )
}

/// A row for each setup, in its own colour.
fn ranking<'a>(
    (heading, unit): (&str, Unit),
    setups: &[Setup<'a>],
    point: impl Fn(usize, &Setup<'a>) -> Option<Point>,
) -> Chart {
    let mut chart = Chart::new(heading, (Unit::Number, ""), unit).without_legend();
    let curves = Vec::from_iter(setups.iter().map(|setup| setup.curve));
    for (row, setup) in setups.iter().enumerate() {
        let name = setup.curve.name_among(&curves);
        chart.add_category(name);
        chart.add(name, Style::Marks, point(row, setup));
    }
    chart
}

fn capacities(setups: &[Setup]) -> Chart {
    let heading = format!("The most {} that met the SLO", setups[0].curve.level_name);
    let chart = ranking((&heading, Unit::Number), setups, |row, setup| {
        if let Some(missed) = setup.never_held() {
            let point = Point::new(row as f64, Some(0.0)).judged(Some(Outcome::Missed));
            return Some(point.labelled("none").noted(missed.flaw.as_deref().unwrap_or_default()));
        }
        let capacity = setup.curve.capacity?;
        let point = Point::new(row as f64, Some(capacity.level));
        Some(match capacity.range {
            (low, Some(top)) => point.within([low, top]).labelled(&level(capacity.level)),
            _ => point.labelled(&format!("{} or more", level(capacity.level))),
        })
    });
    chart.explained("The bar is the range in which the true limit lies.")
}

/// Each main figure of one part of every setup, at a load that they all had.
fn at_one_load(setups: &[Setup], load: &str, part: &MeasuredLoad) -> Vec<Chart> {
    let label = part.name.part.label();
    let is_shown = |figure: &Figure| {
        label.is_empty() || matches!(figure, Figure::Percentile(..) | Figure::PerUserTokensPerS)
    };
    let chart = |figure: Figure| {
        let heading = about(&label, &format!("{}, at {load}", title(figure)));
        let own = |setup: &Setup| {
            let load = setup.loads(setup.at(load)?).find(|it| it.name.part == part.name.part)?;
            Some((load.estimate(figure)?, claim::doubt(load, figure).map(String::from)))
        };
        setups.iter().filter_map(own).any(|(estimate, _)| estimate.value > 0.0).then(|| {
            let chart = ranking((&heading, unit(figure)), setups, |row, setup| {
                let (estimate, doubt) = own(setup)?;
                let point = measured(row, estimate.value, estimate.interval(figure));
                let shown = describe_value(figure, estimate.value);
                Some(doubted(point.labelled(&shown), doubt.as_deref()))
            });
            if label.is_empty() { chart } else { chart.small() }
        })
    };
    MAIN_FIGURES.map(|(figure, _)| figure).into_iter().filter(is_shown).filter_map(chart).collect()
}

/// Setups that did the same work, overlaid. Among several workloads, each gets only its main charts.
fn overlay(setups: &[Setup], is_alone: bool) -> Markup {
    let curves: Vec<&LoadCurve> = setups.iter().map(|setup| setup.curve).collect();
    let most = |number: usize| if is_alone { usize::MAX } else { number };
    let is_one_slo = setups.iter().all(|setup| setup.is_like(&setups[0]));
    let of_steps = by_load::charts(&curves);
    let has_studies = !of_steps.is_empty();
    let has_capacities = has_studies && is_one_slo && setups.len() > 1;
    let capacities = has_capacities.then(|| capacities(setups).wide());

    let is_common =
        |it: &&report::OperatingPoint| setups.iter().all(|setup| setup.at(&it.load).is_some());
    let is_sound = |it: &&report::OperatingPoint| {
        setups.iter().all(|setup| setup.at(&it.load).is_some_and(|it| it.flaw.is_none()))
    };
    let points = || setups[0].curve.points.iter();
    let common = points().rfind(is_sound).or(points().find(is_common)).filter(|_| setups.len() > 1);
    let parts = common.into_iter().flat_map(|point| {
        setups[0]
            .loads(point)
            .take(1 + MAX_PARTS)
            .map(|part| at_one_load(setups, &point.load, part))
    });
    let mut parts = parts.take(most(usize::from(!has_studies)));
    let wholes = parts.next().filter(|_| !has_studies).unwrap_or_default();
    let has_wholes = !wholes.is_empty();
    let parts = charts(parts.flatten());
    let mut fronts = frontier::charts(&curves).into_iter().take(most(1));
    html! {
        @if has_wholes { (remark("Each bar is a 95% interval.")) }
        (charts(wholes.into_iter().take(most(2))))
        (charts(fronts.next().into_iter().chain(capacities)))
        (charts(of_steps.into_iter().take(most(2)).chain(fronts)))
        @if setups.len() > MAX_SHOWN && has_studies {
            (remark("Only a few lines are drawn at first. Click a name in a legend to show or hide it."))
        }
        (folded("Each request type and region", parts))
    }
}

fn overlays(setups: &[Setup]) -> Markup {
    let mut groups = Vec::<Vec<Setup>>::new();
    for setup in setups {
        let is_same = |group: &&mut Vec<Setup>| {
            let [own, other] =
                [&group[0], setup].map(|it| (&it.curve.workload, &it.curve.level_name));
            own == other
        };
        match groups.iter_mut().find(is_same) {
            Some(group) => group.push(*setup),
            None => groups.push(vec![*setup]),
        }
    }
    if groups.iter().all(|group| group.len() == 1) {
        let caution =
            "These did different work, so a gap between them may be the workload's doing.";
        let curves = Vec::from_iter(setups.iter().map(|setup| setup.curve));
        let all = charts(frontier::charts(&curves).into_iter().chain(by_load::charts(&curves)));
        return section(
            "Side by side",
            &[remark(if all.0.is_empty() { "" } else { caution }), all],
        );
    }
    if let [only] = &groups[..] {
        return section("Side by side", &[overlay(only, true)]);
    }
    let name = |group: &[Setup]| match &group[0].curve.variant {
        variant if !variant.is_empty() && group.iter().all(|it| it.curve.variant == *variant) => {
            format!("With {variant}")
        }
        _ => format!("The workload of {}", some_of(&Vec::from_iter(group.iter().map(Setup::name)))),
    };
    let left_out = groups.len().saturating_sub(MAX_WORKLOADS);
    html! {
        @for group in groups.iter().take(MAX_WORKLOADS) { (section(&name(group), &[overlay(group, false)])) }
        @if left_out > 0 { (remark(&format!("{left_out} more workloads are only in the tables."))) }
    }
}

fn differences(comparison: &Comparison) -> Markup {
    let (runs, rows) = (&comparison.runs, overview::differences(&comparison.runs));
    let mut table = match runs.len() <= MAX_COLUMNS {
        true => {
            let headings = ["<setting".into()]
                .into_iter()
                .chain(runs.iter().map(|it| format!("<{}", it.name)));
            let mut table = Table::new("What differed", &Vec::from_iter(headings));
            rows.into_iter().for_each(|(key, values)| table.add([key].into_iter().chain(values)));
            table
        }
        false => {
            let mut table = Table::new("What differed, from the first run to the last", &["<"]);
            rows.iter().for_each(|row| table.add([overview::describe_difference(row)]));
            table
        }
    };
    if table.rows.is_empty() && runs.len() > 1 {
        table = Table::new("What differed", &["<"]);
        table
            .add(["Nothing in their settings. Use `labels` to record how each server was set up."
                .into()]);
    }
    tables(table.finish())
}

fn findings(comparison: &Comparison) -> Markup {
    let conclusion = &comparison.conclusion;
    let mut table = Table::new("Each against its counterpart", &["<", "<", "<"]);
    for finding in conclusion.findings.iter().filter(|_| conclusion.findings.len() > 1) {
        let leaning = match finding.leaning {
            Leaning::Better => "better",
            Leaning::Worse => "worse",
            Leaning::Mixed => "mixed",
            Leaning::Unclear | Leaning::NotComparable => "cannot tell",
        };
        let text = [&finding.sentence].into_iter().chain(&finding.notes).map(String::as_str);
        table.add([finding.name.clone(), leaning.into(), Vec::from_iter(text).join(" ")]);
    }
    table.add_note("These allow for the noise within each run, but not for a machine that varies from day to day.");
    folded("Each against its counterpart, in words", tables(table.finish()))
}

fn blocks(blocks: Vec<Block>) -> Markup {
    html! { @for block in blocks { @match block {
        Block::Heading(_) => {},
        Block::Sentence(text) => (remark(&text)),
        Block::Items(items) => ul.card.findings { @for item in items { li { (plain(&item)) } } },
        Block::Table(table) => (tables([table])),
    } } }
}

fn details(comparison: &Comparison) -> Markup {
    let most = (MAX_DETAILED_LOADS / comparison.others.len().max(1)).max(1);
    html! { @for other in &comparison.others {
        (folded(
            &format!("{} against {}", other.info.dir, comparison.base.dir),
            blocks(other.figure_blocks(most)),
        ))
    } }
}

impl Comparison {
    /// One page that needs no network.
    pub fn html(&self) -> String {
        let (conclusion, setups) = (&self.conclusion, Setup::all(&self.runs));
        let outcome = match self.verdict {
            Verdict::NoGate => None,
            Verdict::Pass => Some(Outcome::Met),
            Verdict::Undecided => Some(Outcome::Undecided),
            Verdict::Regression => Some(Outcome::Missed),
        };
        // What every run had in common, in the words of their own reports.
        let is_shared =
            |line: &&(&str, String)| self.runs.iter().all(|run| run.tested.contains(line));
        let shared =
            self.runs[0].tested.iter().filter(is_shared).filter(|(label, _)| *label != "Cost");
        let shared = Vec::from_iter(shared.cloned());
        let gate = self.others.iter().map(|other| blocks(other.gate_blocks(self.others.len() > 1)));
        let results = tables(overview::results(&setups));
        let body = html! {
            (banner(outcome, html! {
                h1 { (plain(&conclusion.headline)) }
                @if let Some((word, meaning)) = gate_sentence(self.verdict) {
                    p.reason { b.verdict { (word) } " " (meaning) }
                }
                @if !conclusion.details.is_empty() {
                    ul.findings { @for detail in &conclusion.details { li { (plain(detail)) } } }
                }
                @if !shared.is_empty() { (facts(&shared)) }
            }))
            (differences(self))
            @if !conclusion.is_of_trends { (results) }
            (section("Regression gate", &Vec::from_iter(gate)))
            (trends(&conclusion.trends))
            @if conclusion.is_of_trends {
                (section("Each run", &[results, charts(frontier::charts(&Vec::from_iter(setups.iter().map(|it| it.curve))).into_iter().take(1))]))
            } @else {
                (overlays(&setups))
            }
            (section("Every figure", &[findings(self), details(self)]))
        };
        let names = some_of(&Vec::from_iter(self.runs.iter().map(|run| &run.name)));
        let days = self.runs.iter().filter_map(|run| run.started.as_deref()?.get(..10));
        let [first, last] = [days.clone().min(), days.max()].map(Option::unwrap_or_default);
        let masthead = format!("comparison of {}", counted(self.runs.len() as u64, "run"));
        let days = if first == last { first.into() } else { format!("{first} to {last}") };
        document(&format!("Comparison of {names}"), [&masthead, &days], body)
    }
}
