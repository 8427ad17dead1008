//! The regression gate: which limit applies to which load, and what each finds.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::capacity::Capacity;
use crate::decision::{self, Decision, Evidence, Standard, Verdict, decide};
use crate::describe::describe_change;
use crate::estimate::Change;
use crate::figure::Figure;
use crate::limit::Limit;
use crate::part::{LoadName, Part};
use crate::run::{Matched, Pair};

/// The level of a two-sided interval. Only its worse side can raise a false alarm, so a family of
/// checks that shares it (Bonferroni) raises one at most 2.5% of the time. There are two families.
pub const ALPHA: f64 = 0.05;
/// An interval whose ends are one-sided 95% bounds. Every check must pass, so passing by luck
/// gets no likelier with their number.
const ALPHA_OF_A_BOUND: f64 = 0.1;

/// One limit, on one load.
#[derive(Debug, Serialize)]
pub struct GateResult {
    pub figure: Figure,
    pub limit: f64,
    pub load: Option<String>,
    pub verdict: Verdict,
    pub reason: String,
    /// It is of a request type or region that no limit names.
    #[serde(skip)]
    pub is_of_unnamed_part: bool,
}

impl GateResult {
    fn new(limit: &Limit, load: Option<String>, Decision { verdict, reason }: Decision) -> Self {
        let (figure, limit) = (limit.figure, limit.allowed);
        Self { figure, limit, load, verdict, reason, is_of_unnamed_part: false }
    }
}

struct Check<'a> {
    limit: &'a Limit,
    pair: Pair<'a>,
    standard: Standard,
}

impl Check<'_> {
    fn is_of_unnamed_part(&self) -> bool {
        self.standard == Standard::NotGross
    }

    /// The second figure that may show its regression.
    fn mean(&self) -> Option<Figure> {
        self.limit.figure.mean().filter(|_| !self.pair.is_whole())
    }
}

pub struct Gate {
    limits: Vec<Limit>,
    /// The level of each check of a whole load or a named part, and of each of the other parts. They
    /// are apart, so that many request types do not blunt the checks that the user asked for.
    alpha: f64,
    alpha_of_parts: f64,
}

impl Gate {
    pub fn new(stated: &[Limit], runs: &[Matched]) -> Self {
        let mut gate =
            Self { limits: Limit::with_implied(stated), alpha: ALPHA, alpha_of_parts: ALPHA };
        let tests = |of_parts: bool| {
            let checks = runs.iter().flat_map(|runs| gate.checks(runs));
            let checks = checks.filter(|check| check.is_of_unnamed_part() == of_parts);
            checks.map(|check| 1 + check.mean().iter().count()).sum::<usize>().max(1) as f64
        };
        (gate.alpha, gate.alpha_of_parts) = (ALPHA / tests(false), ALPHA / tests(true));
        gate
    }

    /// Whether any limit is on the loads themselves, and not only on the capacity that they show.
    fn is_of_loads(&self) -> bool {
        self.limits
            .iter()
            .any(|limit| !matches!(limit.figure, Figure::Capacity | Figure::ReplyLength))
    }

    /// A limit that names a load takes the place of the general one, there and in its parts.
    fn applies(&self, limit: &Limit, load: &LoadName) -> bool {
        let whole = LoadName { part: Part::Whole, ..load.clone() };
        let rank = |it: &Limit| match it.name {
            _ if it.figure != limit.figure => None,
            None => Some(0),
            Some(_) if it.names(load) => Some(2),
            Some(_) => it.names(&whole).then_some(1),
        };
        rank(limit).is_some() && rank(limit) == self.limits.iter().filter_map(rank).max()
    }

    fn standard(&self, limit: &Limit, pair: Pair) -> Option<Standard> {
        if limit.figure == Figure::Capacity || !self.applies(limit, pair.name()) {
            None
        } else if pair.is_whole() || limit.names(pair.name()) {
            Some(standard_of_a_whole(limit))
        } else {
            // A type's share of the throughput is set by its weight.
            let is_set =
                limit.figure.is_throughput() && matches!(pair.name().part, Part::Request(_));
            (!pair.repeats_the_whole() && !is_set).then_some(Standard::NotGross)
        }
    }

    fn checks<'a>(&'a self, runs: &'a Matched) -> impl Iterator<Item = Check<'a>> {
        self.limits.iter().filter(|_| self.is_of_loads()).flat_map(move |limit| {
            let check =
                move |&pair| Some(Check { limit, pair, standard: self.standard(limit, pair)? });
            runs.pairs.iter().filter_map(check)
        })
    }

    fn alpha_of(&self, check: &Check) -> f64 {
        if check.is_of_unnamed_part() { self.alpha_of_parts } else { self.alpha }
    }

    pub fn evaluate(&self, runs: &Matched) -> Vec<GateResult> {
        let unfinished = [runs.base, runs.other]
            .into_iter()
            .find_map(|run| Some(format!("{} {}", run.info.dir, run.info.unfinished.as_ref()?)));
        let stated = self.limits.iter().filter(|limit| !limit.is_implied);
        if let Some(reason) = unfinished {
            return stated
                .map(|it| GateResult::new(it, None, Decision::undecided(&reason)))
                .collect();
        }
        let mut results = self.of_loads(runs);
        for limit in stated {
            match limit.figure {
                Figure::Capacity => results.extend(self.of_capacities(limit, runs)),
                _ if self.is_of_loads() => results.extend(self.of_a_missing_load(limit, runs)),
                _ => {}
            }
        }
        results
    }

    fn of_loads(&self, runs: &Matched) -> Vec<GateResult> {
        let (lengths, checks): (Vec<_>, Vec<_>) =
            self.checks(runs).partition(|check| check.limit.figure == Figure::ReplyLength);
        let (mut results, mut length_factors) = (Vec::new(), BTreeMap::new());
        for check in lengths {
            let change = check.pair.change(Figure::ReplyLength, self.alpha_of(&check));
            if let Some((factor, result)) = compare_lengths(check.limit, check.pair.name(), change)
            {
                length_factors.insert(check.pair.base.name.clone(), factor);
                results.push(result);
            }
        }
        results.extend(checks.iter().filter_map(|check| {
            let name = check.pair.name();
            let whole = LoadName { part: Part::Whole, ..name.clone() };
            let factor = length_factors.get(name).or(length_factors.get(&whole)).copied();
            let result =
                GateResult::new(check.limit, Some(name.to_string()), self.judge(check, factor)?);
            Some(GateResult { is_of_unnamed_part: check.is_of_unnamed_part(), ..result })
        }));
        results
    }

    /// `None` for an unnamed part that has no such figure, as an unstreamed type has no TTFT.
    fn judge(&self, check: &Check, length_factor: Option<f64>) -> Option<Decision> {
        let (Check { limit, pair, standard }, alpha) = (check, self.alpha_of(check));
        let Some(change) = pair.change(limit.figure, alpha) else {
            let reason = match pair.estimates(limit.figure) {
                [Some(_), Some(_)] => "it is zero in the base",
                [None, _] => "the base has no value for it",
                [_, None] => "this run has no value for it",
            };
            let decision = distrusted(check, false).unwrap_or_else(|| Decision::undecided(reason));
            return (!check.is_of_unnamed_part()).then_some(decision);
        };
        let interval = |figure, alpha| pair.change(figure, alpha)?.interval;
        let likely = interval(check.mean().unwrap_or(limit.figure), ALPHA_OF_A_BOUND);
        let evidence = Evidence {
            change,
            bounds: interval(limit.figure, ALPHA_OF_A_BOUND),
            is_likely_past: likely
                .is_some_and(|ends| ends.iter().all(|it| limit.is_exceeded_by(*it))),
            mean: check.mean().and_then(|mean| pair.change(mean, alpha)),
            length_factor,
        };
        let decision = decide(limit, *standard, &evidence);
        let is_regression = decision.verdict == Verdict::Regression;
        let is_material = is_regression || !check.is_of_unnamed_part();
        Some(distrusted(check, is_regression).filter(|_| is_material).unwrap_or(decision))
    }

    fn of_a_missing_load(&self, limit: &Limit, runs: &Matched) -> Option<GateResult> {
        let mut missing = runs.only_in_base.iter().map(|load| &load.name);
        let is_needed = |name: &&LoadName| {
            limit.names(name) || (name.part == Part::Whole && self.applies(limit, name))
        };
        let reason = match missing.find(is_needed) {
            Some(name) => format!("this run lacks {name}, which the base has"),
            None if runs.pairs.is_empty() => "the runs have no load in common".into(),
            None => return None,
        };
        Some(GateResult::new(limit, None, Decision::undecided(reason)))
    }

    fn of_capacities(&self, limit: &Limit, runs: &Matched) -> Vec<GateResult> {
        let mut results = Vec::new();
        for (base, other) in runs.capacities() {
            let name = LoadName {
                endpoint: base.endpoint.clone(),
                step: base.variant.clone(),
                part: Part::Whole,
            };
            if !self.applies(limit, &name) {
                continue;
            }
            let lengths = other.and_then(|other| self.compare_lengths_at(&name, [base, other]));
            let decision = match other.and_then(|other| base.change_to(other)) {
                _ if runs.base.objectives != runs.other.objectives => {
                    Decision::undecided("the runs have different SLOs, and so different capacities")
                }
                Some(change) => {
                    let length_factor = lengths.as_ref().map(|(factor, _)| *factor);
                    let bounds = other.and_then(|other| base.bounds_of_change_to(other));
                    let evidence = Evidence {
                        change,
                        bounds,
                        mean: None,
                        is_likely_past: false,
                        length_factor,
                    };
                    decide(limit, standard_of_a_whole(limit), &evidence)
                }
                None => {
                    Decision::undecided(format!("only one run found a {} that holds", base.axis))
                }
            };
            results.push(GateResult::new(limit, Some(name.to_string()), decision));
            results.extend(lengths.map(|(_, result)| result));
        }
        if results.is_empty() {
            let reason = "the base has no capacity: compare two searches";
            results.push(GateResult::new(limit, None, Decision::undecided(reason)));
        }
        results
    }

    fn compare_lengths_at(
        &self,
        name: &LoadName,
        found: [&Capacity; 2],
    ) -> Option<(f64, GateResult)> {
        let is_of_length = |it: &&Limit| it.figure == Figure::ReplyLength && self.applies(it, name);
        let [base, other] = found.map(|capacity| capacity.reply_length);
        let change = Change::new(Figure::ReplyLength, base?, other?, self.alpha);
        compare_lengths(self.limits.iter().find(is_of_length)?, name, change)
    }
}

/// A doubt about either run takes away a pass. Only a base that looks better than it was can take
/// away a regression.
fn distrusted(Check { limit, pair, .. }: &Check, is_regression: bool) -> Option<Decision> {
    let of_base = pair.base.distrust(limit).filter(|it| it.flatters || !is_regression);
    let of_other = pair.other.distrust(limit).filter(|_| !is_regression);
    let doubt = of_other.map(|it| ("this run", it)).or(of_base.map(|it| ("the base", it)));
    let mismatch =
        || pair.base.conditions.mismatch(pair.other.conditions, limit.figure, is_regression);
    let reason = doubt.map(|(run, found)| format!("in {run}, {}", found.reason));
    reason.or_else(mismatch).map(Decision::undecided)
}

fn standard_of_a_whole(limit: &Limit) -> Standard {
    let can_be_ruled_out = !limit.is_implied && limit.allowed > 0.0;
    if can_be_ruled_out { Standard::RuledOut } else { Standard::NotSuspected }
}

/// If the replies differ in length: by what factor, and the result that says so.
fn compare_lengths(
    limit: &Limit,
    name: &LoadName,
    change: Option<Change>,
) -> Option<(f64, GateResult)> {
    let factor = decision::length_factor(change?, limit.allowed)?;
    let reason = format!(
        "{} means that the runs did different work: set `exact_output`, or allow for it with \
         reply_length=PERCENT",
        describe_change(Figure::ReplyLength, change?.estimate)
    );
    Some((factor, GateResult::new(limit, Some(name.to_string()), Decision::undecided(reason))))
}
