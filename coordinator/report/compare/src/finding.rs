//! What two setups show of each other, in a sentence. It claims only what their intervals and ranges
//! support, and otherwise says why it cannot tell.

use std::collections::BTreeMap;

use common::assessment::Outcome;
use report::text::{about, counted, number, some_of};
use report::{LoadCurve, OperatingPoint};
use serde::Serialize;

use crate::claim::{self, Claim, MAIN_FIGURES, amount, and_list};
use crate::figure::Figure;
use crate::part::Part;
use crate::run::Pair;
use crate::setup::Setup;

/// A ratio of capacities is stated only if its highest value is within this factor of its lowest.
const MAX_RATIO_SPREAD: f64 = 1.8;
/// A sentence names at most this many gains, and as many losses.
const MAX_CLAIMS: usize = 2;
const MAX_PARTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Leaning {
    Better,
    Worse,
    /// Better in some ways, and worse in others.
    Mixed,
    /// They are comparable, but neither is surely ahead.
    Unclear,
    NotComparable,
}

impl Leaning {
    /// From whether each difference is a gain.
    fn of(gains: impl IntoIterator<Item = bool>) -> Self {
        gains.into_iter().fold(Self::Unclear, |so_far, is_gain| match (so_far, is_gain) {
            (Self::Unclear | Self::Better, true) => Self::Better,
            (Self::Unclear | Self::Worse, false) => Self::Worse,
            _ => Self::Mixed,
        })
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub name: String,
    pub against: String,
    pub leaning: Leaning,
    pub sentence: String,
    /// What qualifies it.
    pub notes: Vec<String>,
}

/// Some sentences, and whether each difference that they state is a gain.
#[derive(Default)]
struct Said {
    sentence: String,
    notes: Vec<String>,
    gains: Vec<bool>,
}

struct Contest<'a> {
    base: Setup<'a>,
    other: Setup<'a>,
    /// The chance that a finding may have of claiming what is only noise.
    alpha: f64,
}

type Points<'a> = [&'a OperatingPoint; 2];

/// Whole users have no decimals.
pub fn level(level: f64) -> String {
    if level.fract() == 0.0 { common::grouped(level as u64) } else { number(level) }
}

impl<'a> Contest<'a> {
    fn names(&self) -> [&'a str; 2] {
        [self.base, self.other].map(|setup| self.name(setup))
    }

    fn name(&self, setup: Setup<'a>) -> &'a str {
        setup.curve.name_among(&[self.base.curve, self.other.curve])
    }

    /// The two wholes, and then each request type and region that both have.
    fn pairs(&self, [base, other]: Points<'a>) -> Vec<Pair<'a>> {
        let others = BTreeMap::from_iter(self.other.loads(other).map(|it| (&it.name.part, it)));
        let pair = |base: &'a crate::load::MeasuredLoad| {
            Some(Pair { base, other: others.get(&base.name.part)? })
        };
        self.base.loads(base).filter_map(pair).collect()
    }

    fn check_plans(&self) -> Result<(), String> {
        for setup in [self.base, self.other] {
            if let Some(why) = &setup.run.info.unfinished {
                return Err(format!("{} {why}", setup.run.name));
            }
        }
        let differences = self.base.curve.workload.differences(&self.other.curve.workload);
        if !differences.is_empty() {
            return Err(format!("their workloads differ in {}", some_of(&differences)));
        }
        self.base.is_like(&self.other).then_some(()).ok_or("their SLOs differ".into())
    }

    /// Shorter replies are less work.
    fn check_lengths(&self, points: Points<'a>) -> Result<(), String> {
        let whole = self.pairs(points).first().copied();
        let Some(length) =
            whole.and_then(|it| Claim::of(it, Figure::ReplyLength, crate::gate::ALPHA))
        else {
            return Ok(());
        };
        let [_, name] = self.names();
        let more = amount(Figure::ReplyLength, length.change.estimate).replace("less", "fewer");
        Err(format!(
            "{name}'s replies had {more} tokens, so the work differed (set `exact_output`)"
        ))
    }

    /// More GPUs may be all that is behind a gain.
    fn gpus(&self, points: Points) -> Option<String> {
        let [base, other] = points.map(|point| point.group.gpus);
        let (base, other) = base.zip(other).filter(|(base, other)| base != other)?;
        Some(format!(", on {} against {base}", counted(other.into(), "GPU")))
    }

    fn range_of(&self, setup: Setup<'a>) -> Option<String> {
        let (name, unit) = (self.name(setup), &setup.curve.level_name);
        Some(match setup.curve.capacity?.range {
            (low, Some(top)) => {
                format!("{name}'s limit is between {} and {} {unit}", level(low), level(top))
            }
            (low, None) => format!("{name}'s limit is {} {unit} or more", level(low)),
        })
    }

    /// Where one met the SLO under some load, and the other under none.
    fn one_never_held(&self) -> Option<Result<Said, String>> {
        let sides = [(self.other, self.base, true), (self.base, self.other, false)];
        sides.into_iter().find_map(|(winner, loser, is_gain)| {
            let (held, missed) = (winner.held()?, loser.never_held()?);
            let points = if is_gain { [missed, held] } else { [held, missed] };
            let sentence = format!(
                "{} holds {}, while {} met the SLO at no load tried, and missed it at {}.",
                self.name(winner),
                held.load,
                self.name(loser),
                missed.load
            );
            let said = Said { sentence, gains: vec![is_gain], ..Said::default() };
            (held.level >= missed.level).then(|| self.check_lengths(points).map(|()| said))
        })
    }

    /// Where the ranges of their capacities do not overlap.
    fn capacities_differ(&self) -> Option<Result<Said, String>> {
        let points = [self.base.held()?, self.other.held()?];
        let [base, other] = [self.base.curve.capacity?, self.other.curve.capacity?];
        let tops = [base, other].map(|it| it.range.1.unwrap_or(f64::INFINITY));
        let is_gain = other.range.0 >= tops[0];
        if !is_gain && base.range.0 < tops[1] {
            return None;
        }
        let ([base_name, name], unit) = (self.names(), &self.base.curve.level_name);
        let levels = format!("{} against {}", level(other.level), level(base.level));
        let spread = (tops[1] / base.range.0) / (other.range.0 / tops[0]);
        let more =
            amount(Figure::Capacity, other.level / base.level - 1.0).replace("less", "fewer");
        let mut sentence = match (spread <= MAX_RATIO_SPREAD, more.ends_with("the")) {
            (true, true) => format!("{name} holds {more} {unit} of {base_name} ({levels})"),
            (true, false) => format!("{name} holds {more} {unit} than {base_name} ({levels})"),
            (false, _) => format!(
                "{name} holds {} {unit} than {base_name} ({levels}, of the loads tried)",
                if is_gain { "more" } else { "fewer" }
            ),
        };
        sentence.extend(self.gpus(points));
        let whole = self.pairs(points).first().copied();
        let claim = |figure| Claim::of(whole?, figure, self.alpha);
        let mut gains = vec![is_gain];
        let is_priced = points.iter().all(|it| it.group.cost_usd.is_some());
        if let Some(cost) = claim(Figure::CostPerMillionOutputTokens) {
            let joint = if cost.is_better() == is_gain { "" } else { " but" };
            let more = amount(cost.figure, cost.change.estimate).replace("the", "as much");
            sentence += &format!(",{joint} at {more} a token");
            gains.push(cost.is_better());
        }
        // Without prices, the number of GPUs stands for the cost.
        let gpus = points[0].group.gpus.zip(points[1].group.gpus).filter(|(one, two)| one != two);
        let per_gpu = gpus.filter(|_| !is_priced).and_then(|(base, other)| {
            let change = whole?.change(Figure::OutputTokensPerS, self.alpha)?;
            let scaled = |by: f64| (1.0 + by) * f64::from(base) / f64::from(other) - 1.0;
            let ([low, high], estimate) = (change.interval?.map(scaled), scaled(change.estimate));
            let matters = estimate.abs() >= claim::least_change(Figure::OutputTokensPerS);
            (matters && (low > 0.0 || high < 0.0)).then_some(estimate)
        });
        if let Some(change) = per_gpu {
            let joint = if (change > 0.0) == is_gain { "" } else { " but" };
            let more = amount(Figure::OutputTokensPerS, change);
            sentence += &format!(",{joint} with {more} throughput per GPU");
            gains.push(change > 0.0);
        }
        let ranges =
            and_list([self.base, self.other].into_iter().filter_map(|it| self.range_of(it)));
        let advice = match spread <= MAX_RATIO_SPREAD {
            true => "",
            false => " `search`, or a sweep with more steps, would say by how much.",
        };
        let notes = vec![format!("{ranges}.{advice}")];
        Some(self.check_lengths(points).map(|()| Said { sentence: sentence + ".", notes, gains }))
    }

    /// The heaviest load that both were given, and under an SLO, that both held if there is one.
    fn common_load(&self) -> Option<Points<'a>> {
        let points = self.base.curve.points.iter();
        let common = Vec::from_iter(points.filter_map(|it| Some([it, self.other.at(&it.load)?])));
        let is_sound = |points: &&Points| points.iter().all(|point| point.flaw.is_none());
        let has_slo = !self.base.curve.objectives.is_empty();
        let lightest_or_heaviest = if has_slo { common.first() } else { common.last() };
        common.iter().rfind(is_sound).or(lightest_or_heaviest).copied()
    }

    /// The request types and regions that surely moved where the whole did not, or the other way.
    fn exceptions(&self, parts: &[Pair], of_whole: &[Claim]) -> Vec<(String, bool)> {
        // A part's throughput and its share of an hourly price are set by its weight.
        let figures = MAIN_FIGURES.map(|(figure, _)| figure).into_iter().filter(|figure| {
            !figure.is_throughput() && *figure != Figure::CostPerMillionOutputTokens
        });
        let alpha = self.alpha / 2.0 / (parts.len() * figures.clone().count()).max(1) as f64;
        let is_exception = |claim: &Claim| {
            !of_whole
                .iter()
                .any(|it| it.figure == claim.figure && it.is_better() == claim.is_better())
        };
        let mut found = Vec::from_iter(parts.iter().filter_map(|&pair| {
            let claims = figures.clone().filter_map(|figure| Claim::of(pair, figure, alpha));
            let claim = claims.filter(is_exception).min_by_key(Claim::is_better)?;
            let part = match &pair.name().part {
                Part::Region(name) => format!("From region {name}"),
                Part::Request(name) => format!("For request type {name}"),
                Part::Whole => return None,
            };
            Some((
                format!("{part}, {} has {}.", self.name(self.other), claim.phrase()),
                claim.is_better(),
            ))
        }));
        found.sort_by_key(|(_, is_gain)| *is_gain);
        found
    }

    fn at_one_load(&self, points: Points<'a>) -> Result<Said, String> {
        self.check_lengths(points)?;
        let (pairs, [base_name, name], load) = (self.pairs(points), self.names(), &points[0].load);
        let (whole, parts) = pairs.split_first().ok_or("one of them has no results")?;
        // An open loop's throughput is the rate that it was offered, unless it falls behind.
        let is_set =
            !whole.base.conditions.is_closed_loop() && points.iter().all(|it| it.flaw.is_none());
        let figures = MAIN_FIGURES.map(|(figure, _)| figure).into_iter();
        let figures = Vec::from_iter(figures.filter(|it| !(is_set && it.is_throughput())));
        let alpha = self.alpha / figures.len() as f64 / if parts.is_empty() { 1.0 } else { 2.0 };
        let claims = Vec::from_iter(figures.iter().filter_map(|&it| Claim::of(*whole, it, alpha)));
        let exceptions = self.exceptions(parts, &claims);

        let [gains, losses] = [true, false].map(|is_gain| {
            let own = claims.iter().filter(|claim| claim.is_better() == is_gain);
            let (cost, rest): (Vec<&Claim>, Vec<_>) =
                own.partition(|it| it.figure == Figure::CostPerMillionOutputTokens);
            and_list(rest.into_iter().take(MAX_CLAIMS).chain(cost).map(Claim::phrase))
        });
        let gpus = self.gpus(points).unwrap_or_default();
        let start = format!("At {load}, compared with {base_name}, {name} has");
        let sentence = match (gains.is_empty(), losses.is_empty()) {
            (false, false) => format!("{start} {gains}, but {losses}{gpus}."),
            (true, true) => format!(
                "At {load}, these runs cannot tell {name} from {base_name}{}: any difference \
                 is within the noise, or under 5%.",
                if exceptions.is_empty() { "" } else { " as a whole" }
            ),
            _ => format!("{start} {gains}{losses}{gpus}."),
        };
        let mut said = Said {
            sentence,
            gains: claims.iter().map(Claim::is_better).collect(),
            ..Said::default()
        };
        said.gains.extend(exceptions.iter().map(|(_, is_gain)| *is_gain));
        said.notes.extend(exceptions.into_iter().take(MAX_PARTS).map(|(note, _)| note));
        for (name, load, point) in
            [(base_name, whole.base, points[0]), (name, whole.other, points[1])]
        {
            let doubts = figures.iter().filter_map(|&it| Some((it, claim::doubt(load, it)?)));
            let (doubted, reasons): (Vec<_>, Vec<_>) = doubts.unzip();
            let doubted = and_list(doubted.into_iter().map(|it| claim::noun(it).into()));
            said.notes.extend(
                reasons
                    .first()
                    .map(|why| format!("Nothing is claimed of {doubted}, since in {name} {why}.")),
            );
            if point.outcome == Some(Outcome::Missed) {
                said.notes.push(format!("{name} missed the SLO at this load."));
            }
        }
        // Whatever else it gains, a miss is no win over a pass.
        match points.map(|point| point.outcome) {
            _ if said.gains.is_empty() => {}
            [Some(Outcome::Met), Some(Outcome::Missed)] => said.gains.push(false),
            [Some(Outcome::Missed), Some(Outcome::Met)] => said.gains.push(true),
            _ => {}
        }
        if claims.is_empty() {
            said.notes.extend(widest_interval(*whole, &figures));
        }
        Ok(said)
    }

    /// A server that wins under a heavy load may lose under a light one.
    fn with_lightest_load(&self, [heavy, _]: Points<'a>, mut said: Said) -> Said {
        let mut lighter = self.base.curve.points.iter().take_while(|it| it.level < heavy.level);
        let points = lighter.find_map(|it| Some([it, self.other.at(&it.load)?]));
        let light = points.and_then(|points| self.at_one_load(points).ok());
        let adds = |light: &Said| light.gains.iter().any(|it| !said.gains.contains(it));
        if let Some(light) = light.filter(|light| !said.gains.is_empty() && adds(light)) {
            said.notes.insert(0, light.sentence);
            said.gains.extend(light.gains);
        }
        said
    }

    fn judge(&self) -> Result<Said, String> {
        self.check_plans()?;
        let [base, other] = [self.base, self.other].map(|it| it.curve);
        if base.axis == other.axis
            && let Some(said) = self.one_never_held().or_else(|| self.capacities_differ())
        {
            return said;
        }
        let ranges =
            Vec::from_iter([self.base, self.other].into_iter().filter_map(|it| self.range_of(it)));
        let overlap = (ranges.len() == 2 && base.axis == other.axis).then(|| {
            let ([base_name, name], unit) = (self.names(), &base.level_name);
            let has_top = |it: &&LoadCurve| it.capacity.is_some_and(|it| it.range.1.is_some());
            let remedy = match [base, other].iter().all(has_top) {
                true => "Finer or longer steps",
                false => "Heavier loads",
            };
            let sentence = format!(
                "These runs cannot tell whether {name} holds more {unit} than {base_name}."
            );
            let notes = vec![format!("{}. {remedy} may tell.", and_list(ranges))];
            Said { sentence, notes, gains: Vec::new() }
        });
        match (self.common_load(), overlap) {
            // The one that is quicker at a shared load may still be the one that holds less.
            (Some(points), Some(mut said)) => {
                let figures = self.at_one_load(points)?;
                match figures.gains.is_empty() {
                    true => said.notes.push(figures.sentence),
                    false => said.sentence += &format!(" {}", figures.sentence),
                }
                said.notes.extend(figures.notes);
                Ok(said)
            }
            (Some(points), None) => Ok(self.with_lightest_load(points, self.at_one_load(points)?)),
            (None, Some(said)) => Ok(said),
            (None, None) => {
                let [base, other] = [self.base, self.other].map(|it| &it.main_point().load);
                Err(format!("they have no load in common ({other} against {base})"))
            }
        }
    }
}

/// How large a difference could be hiding.
fn widest_interval(pair: Pair, figures: &[Figure]) -> Option<String> {
    let intervals = figures.iter().filter(|figure| !figure.is_share()).filter_map(|&figure| {
        let [low, high] = pair.change(figure, crate::gate::ALPHA)?.interval?;
        Some((figure, high.max(-low)))
    });
    Some(match intervals.max_by(|one, other| one.1.total_cmp(&other.1)) {
        Some((figure, most)) if most > 2.0 * claim::least_change(figure) => format!(
            "The {} could still differ by {:.0}%. Longer runs would narrow that.",
            claim::noun(figure),
            most * 100.0
        ),
        Some(_) => return None,
        None => {
            "They have too few requests to show how noisy they are. Run both for longer.".into()
        }
    })
}

impl Finding {
    /// `alpha` is the chance that it may have of claiming what is only noise.
    pub fn new(base: Setup, other: Setup, alpha: f64) -> Self {
        let (name, against) = (other.name().to_owned(), base.name().to_owned());
        let (leaning, sentence, notes) = match (Contest { base, other, alpha }).judge() {
            Ok(Said { sentence, notes, gains }) => (Leaning::of(gains), sentence, notes),
            Err(why) => {
                let sentence = format!(
                    "These runs cannot tell whether {name} is better than {against}: {why}."
                );
                (Leaning::NotComparable, sentence, Vec::new())
            }
        };
        let is_shared =
            base.curve.variant == other.curve.variant && leaning != Leaning::NotComparable;
        let sentence = about(if is_shared { &base.curve.variant } else { "" }, &sentence);
        Self { name, against, leaning, sentence, notes }
    }
}
