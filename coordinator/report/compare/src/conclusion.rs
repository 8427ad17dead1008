//! What a comparison comes to, in a headline and a few sentences.

use report::text::{about, counted, some_of};
use serde::Serialize;

use crate::claim::{self, amount, and_list};
use crate::describe::describe_value;
use crate::figure::Figure;
use crate::finding::{Finding, Leaning};
use crate::gate::ALPHA;
use crate::setup::Setup;
use crate::trend::{Series, Shift, Trend};

const MAX_DETAILS: usize = 6;
const MAX_FIGURES_OF_A_CHANGE: usize = 2;
const MAX_LABELS: usize = 2;
/// Runs that scatter this many times as much as their own errors explain are not just noisy.
const EXCESS_SCATTER: f64 = 4.0;

#[derive(Serialize)]
pub struct Conclusion {
    pub headline: String,
    pub details: Vec<String>,
    /// Each setup against its counterpart in the base.
    pub findings: Vec<Finding>,
    pub trends: Vec<Trend>,
    /// The headline is about a trend. The findings see only the noise inside each run, so they are
    /// no evidence of a change from one day to another.
    #[serde(skip)]
    pub is_of_trends: bool,
}

/// Each setup with the one that it is measured against: its counterpart in the base, or else the first
/// that is like it.
fn contests<'a>(setups: &[Setup<'a>]) -> Vec<[Setup<'a>; 2]> {
    let is_one_run = setups.iter().all(|setup| setup.shares_a_run_with(&setups[0]));
    let contest = |(place, setup): (usize, &Setup<'a>)| {
        let earlier = || setups[..place].iter();
        let like = earlier().find(|it| it.is_like(setup));
        if setup.shares_a_run_with(&setups[0]) {
            return like.filter(|_| is_one_run).map(|base| [*base, *setup]);
        }
        let mut in_base = earlier().take_while(|it| it.shares_a_run_with(&setups[0]));
        let counterpart = in_base.find(|it| it.corresponds_to(setup));
        let base = counterpart.filter(|it| it.is_like(setup)).or(like).or(counterpart);
        Some([*base.unwrap_or(&setups[0]), *setup])
    };
    setups.iter().enumerate().filter_map(contest).collect()
}

/// The setup that is better than every other, with its finding against the nearest of them.
fn leader(setups: &[Setup]) -> Option<Finding> {
    // Any pair could have been the one that chance favoured.
    let alpha = ALPHA / (setups.len() * (setups.len() - 1) / 2) as f64;
    let beats =
        |one: &Setup, other: &Setup| Finding::new(*other, *one, alpha).leaning == Leaning::Better;
    let best = setups.iter().reduce(|best, it| if beats(it, best) { it } else { best })?;
    let others = || setups.iter().filter(|it| !it.is(best));
    let nearest = others().reduce(|best, it| if beats(it, best) { it } else { best })?;
    others().all(|it| beats(best, it)).then(|| Finding::new(*nearest, *best, alpha))
}

fn tally(findings: &[Finding], contests: &[[Setup; 2]]) -> String {
    let count = |leaning| findings.iter().filter(|it| it.leaning == leaning).count();
    let kinds = [
        (Leaning::Better, "better"),
        (Leaning::Worse, "worse"),
        (Leaning::Mixed, "better in some ways and worse in others"),
        (Leaning::Unclear, "too close to call"),
        (Leaning::NotComparable, "not comparable"),
    ];
    let kinds = kinds.into_iter().filter(|(leaning, _)| count(*leaning) > 0);
    let [base, other] = contests[0];
    let is_two_runs = contests.iter().all(|[one, two]| {
        one.shares_a_run_with(&base) && two.shares_a_run_with(&other) && !one.shares_a_run_with(two)
    });
    let all = counted(findings.len() as u64, if is_two_runs { "case" } else { "comparison" });
    if is_two_runs {
        for (leaning, word) in [(Leaning::Better, "better"), (Leaning::Worse, "worse")] {
            if count(leaning) == findings.len() {
                let (name, base) = (&other.run.name, &base.run.name);
                return format!("{name} is {word} than {base} in each of {all}.");
            }
        }
        let counts =
            and_list(kinds.map(|(leaning, words)| format!("{words} in {}", count(leaning))));
        return format!(
            "Of {all}, compared with {}, {} is {counts}.",
            base.run.name, other.run.name
        );
    }
    let verb = |number| if number == 1 { "is" } else { "are" };
    let counts = kinds.map(|(it, words)| format!("{} {} {words}", count(it), verb(count(it))));
    match contests.iter().all(|[one, _]| one.is(&base)) {
        true => {
            format!("None is surely the best. Compared with {}, {}.", base.name(), and_list(counts))
        }
        false => format!("Of {all}, {}.", and_list(counts)),
    }
}

fn of_findings(setups: &[Setup], findings: &[Finding], contests: &[[Setup; 2]]) -> Vec<String> {
    let whole = |it: &Finding| [it.sentence.clone()].into_iter().chain(it.notes.clone()).collect();
    match findings {
        [] => return vec!["There is nothing to compare: no two loads did the same work.".into()],
        [only] => return whole(only),
        _ => {}
    }
    let is_one_field = setups.iter().all(|setup| setup.is_like(&setups[0]));
    let leader = is_one_field.then(|| leader(setups)).flatten();
    let headline = match &leader {
        Some(best) => {
            format!("{} is the best of the {}. {}", best.name, setups.len(), best.sentence)
        }
        None => tally(findings, contests),
    };
    let is_said = |it: &&Finding| {
        leader.as_ref().is_some_and(|best| {
            [(&best.name, &best.against), (&best.against, &best.name)]
                .contains(&(&it.name, &it.against))
        })
    };
    let mut rest = Vec::from_iter(findings.iter().filter(|it| !is_said(it)));
    if rest.len() > MAX_DETAILS {
        rest.sort_by_key(|it| matches!(it.leaning, Leaning::Unclear | Leaning::NotComparable));
    }
    let notes = leader.into_iter().flat_map(|best| best.notes);
    [headline]
        .into_iter()
        .chain(notes)
        .chain(rest.into_iter().map(|it| it.sentence.clone()))
        .collect()
}

fn describe_shift(series: &Series, shift: &Shift) -> String {
    let Series { figure, part, .. } = series;
    let (more, noun) = (amount(*figure, shift.change(*figure)), claim::noun(*figure));
    let place = if part.is_empty() { String::new() } else { format!(" for {part}") };
    format!("{more} {noun}{place}")
}

/// A sentence for each run at which something changed, from the latest.
fn changes(trend: &Trend) -> Vec<String> {
    let shifts =
        trend.series.iter().flat_map(|series| series.changes.iter().map(move |it| (series, it)));
    let mut shifts = Vec::from_iter(shifts);
    // Replies of another length explain the rest, so they come first.
    shifts.sort_by_key(|(series, it)| {
        (std::cmp::Reverse(it.place), series.figure != Figure::ReplyLength)
    });
    let sentence = |shifts: &[(&Series, &Shift)]| {
        let (first, of_whole) = (shifts[0].1, |figure| {
            shifts.iter().any(|(it, _)| it.figure == figure && it.part.is_empty())
        });
        let told = shifts.iter().filter(|(it, _)| it.part.is_empty() || !of_whole(it.figure));
        let figures =
            told.take(MAX_FIGURES_OF_A_CHANGE).map(|(it, shift)| describe_shift(it, shift));
        let day = trend.started[first.place].as_deref().and_then(|it| it.get(..10));
        let [before, labels] = [first.place - 1, first.place].map(|it| &trend.labels[it]);
        let new = labels.iter().filter(|it| !before.contains(it)).take(MAX_LABELS);
        let day = match Vec::from_iter(day.into_iter().chain(new.map(String::as_str))).join(", ") {
            none if none.is_empty() => none,
            some => format!(" ({some})"),
        };
        let start = match first.runs {
            1 => format!("The latest run, {}{day}, stands out", first.run),
            _ => format!("It changed at {}{day}", first.run),
        };
        about(&trend.name, &format!("{start}, with {}.", and_list(figures)))
    };
    shifts.chunk_by(|one, next| one.1.place == next.1.place).map(sentence).collect()
}

/// What a trend with no change should not hide: runs in doubt, and runs that differ without order.
fn cautions(trend: &Trend) -> Vec<String> {
    let wholes = || trend.series.iter().filter(|series| series.part.is_empty());
    let doubt_at = |place: usize| wholes().find_map(|it| it.values[place].as_ref()?.doubt.as_ref());
    let doubted = (0..trend.runs.len()).filter_map(|it| Some((&trend.runs[it], doubt_at(it)?)));
    let (doubted, reasons): (Vec<_>, Vec<_>) = doubted.rev().unzip();
    let doubts = reasons.first().map(|why| {
        format!(
            "Some figures of {} are in doubt, and were left out. In {}, {why}.",
            some_of(&doubted),
            doubted[0]
        )
    });
    let level = wholes().filter(|it| it.changes.is_empty() && !it.figure.is_share());
    let scatter = level.filter_map(|series| {
        let (places, samples) = series.samples();
        let by_value =
            |one: &usize, other: &usize| samples[*one].value.total_cmp(&samples[*other].value);
        let ends = [(0..samples.len()).min_by(by_value)?, (0..samples.len()).max_by(by_value)?];
        let [low, high] = ends.map(|it| samples[it]);
        let (span, noise) = (high.value - low.value, low.error.hypot(high.error));
        let [low, high] = ends.map(|it| {
            format!(
                "{} in {}",
                describe_value(series.figure, samples[it].value.exp()),
                trend.runs[places[it]]
            )
        });
        let is_wide = span > 2.0 * claim::least_change(series.figure);
        (is_wide && noise > 0.0 && span > EXCESS_SCATTER * noise).then(|| {
            let noun = claim::noun(series.figure);
            format!(
                "The runs differ by more than their own noise: {noun} goes from {low} to {high}."
            )
        })
    });
    doubts.into_iter().chain(scatter.take(1)).map(|it| about(&trend.name, &it)).collect()
}

fn of_trends(trends: &[Trend]) -> Vec<String> {
    let mut sentences = Vec::from_iter(trends.iter().flat_map(changes));
    if sentences.is_empty() {
        let runs = trends.iter().map(|trend| trend.runs.len()).max().unwrap_or(0);
        sentences.push(format!("Over {runs} runs, no figure surely moved to a new level."));
    }
    sentences.into_iter().chain(trends.iter().flat_map(cautions)).collect()
}

impl Conclusion {
    pub fn new(setups: &[Setup]) -> Self {
        let contests = contests(setups);
        let alpha = ALPHA / contests.len().max(1) as f64;
        let findings =
            Vec::from_iter(contests.iter().map(|[base, it]| Finding::new(*base, *it, alpha)));
        let trends = Trend::all(setups);
        let in_trends: usize = trends.iter().map(|trend| trend.runs.len()).sum();
        let is_of_trends = 2 * in_trends > setups.len();
        let mut details = match is_of_trends {
            true => of_trends(&trends),
            false => of_findings(setups, &findings, &contests),
        };
        let headline = details.remove(0);
        if details.len() > MAX_DETAILS {
            let more = details.split_off(MAX_DETAILS - 1).len();
            details.push(format!("{more} more are on the page of --format html."));
        }
        if is_of_trends {
            let is_in_a_trend =
                |it: &Setup| trends.iter().any(|trend| trend.runs.contains(&it.run.name));
            let mut apart = Vec::from_iter(
                setups.iter().filter(|it| !is_in_a_trend(it)).map(|it| &it.run.name),
            );
            apart.dedup();
            details.extend((!apart.is_empty()).then(|| {
                format!("Left out of the trend, as their settings differ: {}.", some_of(&apart))
            }));
        }
        Self { headline, details, findings, trends, is_of_trends }
    }
}
