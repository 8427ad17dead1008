//! Throughput per GPU against each user's speed, with the Pareto front.

use common::assessment::Outcome;
use common::{Axis, Metric};

use super::chart::{Chart, Color, MAX_SHOWN, Point, Style, Unit};
use super::limits::Limits;
use crate::text::{about, millis, number, some_of, usd};
use crate::{LoadCurve, OperatingPoint};

const SPEED: (Unit, &str) = (Unit::Number, "tokens/s for each user");
/// The region reaches this far to each side of the front, so that a lone point has one.
const REGION_MARGIN: f64 = 0.015;

/// Throughputs within this share of each other have labels that overlap.
const NEAR: f64 = 0.06;

/// An operating point that has a place on the chart.
struct Placed<'a> {
    /// Its curve's index.
    curve: usize,
    point: &'a OperatingPoint,
    speed: f64,
    throughput: f64,
    objection: Option<&'a str>,
    is_on_front: bool,
}

impl Placed<'_> {
    fn cost(&self) -> Option<f64> {
        self.point.group.cost_per_million_tokens_usd.output
    }

    fn at(&self, y: Option<f64>) -> Point {
        let group = &self.point.group;
        let standing = self.point.outcome.max(self.objection.map(|_| Outcome::Undecided));
        let facts = [
            Some(self.point.load.clone()),
            group.latency(Metric::Ttft).p95.map(|it| format!("TTFT p95 {}", millis(it))),
            self.cost().map(|it| format!("{} a million output tokens", usd(it))),
        ];
        let why = self.objection.map(|why| format!("Left off the front: {why}"));
        (Point::new(self.speed, y).judged(standing))
            .noted(&Vec::from_iter(facts.into_iter().flatten()).join(", "))
            .noted(&why.unwrap_or_default())
    }
}

/// A point is on the front if it is sound, and no other sound point of the same workload is at least
/// as good in both figures.
fn place<'a>(curves: &[&'a LoadCurve], is_per_gpu: bool) -> Vec<Placed<'a>> {
    let points = curves.iter().enumerate().flat_map(|(index, curve)| {
        curve.points.iter().filter_map(move |point| {
            let group = &point.group;
            Some(Placed {
                curve: index,
                point,
                speed: group.per_user_tokens_per_s?,
                throughput: match is_per_gpu {
                    true => group.output_tokens_per_s_per_gpu?,
                    false => group.throughput()?,
                },
                objection: curve.objection(point),
                is_on_front: false,
            })
        })
    });
    let mut placed = Vec::from_iter(points);
    let workloads = workload_of_each(curves);
    let mut sound = Vec::from_iter(placed.iter_mut().filter(|it| it.objection.is_none()));
    sound.sort_by(|one, other| {
        other.speed.total_cmp(&one.speed).then(other.throughput.total_cmp(&one.throughput))
    });
    let mut best = vec![0.0; curves.len()];
    for each in sound {
        let best = &mut best[workloads[each.curve]];
        each.is_on_front = each.throughput > *best;
        *best = each.throughput.max(*best);
    }
    placed
}

/// For each curve, the first that has its workload.
fn workload_of_each(curves: &[&LoadCurve]) -> Vec<usize> {
    let first_like =
        |curve: &&LoadCurve| curves.iter().position(|it| it.workload == curve.workload);
    curves.iter().filter_map(first_like).collect()
}

/// Which curves show at first. Where only some can, those that make a front do.
fn shown(curves: &[&LoadCurve], placed: &[Placed]) -> Vec<bool> {
    let mut lines = Vec::from_iter((0..curves.len()).filter(|&it| curves[it].points.len() > 1));
    lines.sort_by_key(|&curve| !placed.iter().any(|it| it.curve == curve && it.is_on_front));
    let hidden = lines.get(MAX_SHOWN..).unwrap_or_default();
    (0..curves.len()).map(|curve| !hidden.contains(&curve)).collect()
}

fn add_curves(
    chart: &mut Chart,
    curves: &[&LoadCurve],
    placed: &[Placed],
    point: impl Fn(&Placed) -> Point,
) {
    let shown = shown(curves, placed);
    for own in placed.chunk_by(|one, next| one.curve == next.curve) {
        let curve = curves[own[0].curve];
        let thing = curve.name_among(curves);
        let name = if thing.is_empty() { "each load" } else { thing };
        let style = if curve.points.len() > 1 { Style::Steps } else { Style::Marks };
        chart.add(name, style, own.iter().map(&point)).of(thing).shown_if(shown[own[0].curve]);
    }
}

/// Each workload has a front of its own. The SLO's region lies under it, where there is only one.
fn add_fronts(chart: &mut Chart, curves: &[&LoadCurve], placed: &[Placed]) {
    let (workloads, shown) = (workload_of_each(curves), shown(curves, placed));
    let is_drawn = |it: &&Placed| {
        let mut alike = (0..curves.len()).filter(|&other| workloads[other] == workloads[it.curve]);
        it.is_on_front && alike.any(|other| shown[other])
    };
    let mut front = Vec::from_iter(placed.iter().filter(is_drawn));
    front.sort_by(|one, other| {
        workloads[one.curve].cmp(&workloads[other.curve]).then(one.speed.total_cmp(&other.speed))
    });
    let fronts = front.chunk_by(|one, next| workloads[one.curve] == workloads[next.curve]);
    let line =
        |front: &[&Placed]| Vec::from_iter(front.iter().map(|it| (it.speed, Some(it.throughput))));
    let fronts = Vec::from_iter(fronts.map(line));
    let LoadCurve { objectives, workload, .. } = curves[0];
    let is_alike = curves.iter().all(|it| it.objectives == *objectives && it.workload == *workload);
    if let Some(line) = fronts.first().filter(|_| is_alike && !objectives.is_empty()) {
        let sound = placed.iter().filter(|it| it.objection.is_none());
        let slowest = sound.map(|it| it.speed).fold(f64::INFINITY, f64::min);
        let floor = Limits::of_curves(curves).speed().unwrap_or(0.0);
        let (fastest, least) = line[line.len() - 1];
        let left = ((slowest * (1.0 - REGION_MARGIN)).max(floor.min(slowest)), line[0].1);
        let right = (fastest * (1.0 + REGION_MARGIN), least);
        let outline = [left].into_iter().chain(line.iter().copied()).chain([right]);
        chart.add("SLO met", Style::Region, outline).colored(Color::Good);
    }
    if fronts.iter().any(|line| line.len() > 1) {
        let gap = (fronts[0][0].0, None);
        chart.add("Pareto front", Style::Highlight, fronts.join(&gap)).colored(Color::Neutral);
    }
}

/// The curves that have a load with no speed, and so are missing or partly missing.
fn left_out(curves: &[&LoadCurve]) -> String {
    let is_hidden = |point: &OperatingPoint| point.group.tally.hides_speed();
    let names = curves.iter().filter_map(|curve| {
        let loads =
            Vec::from_iter(curve.points.iter().filter(|it| is_hidden(it)).map(|it| &it.load));
        match loads.len() {
            0 => None,
            all if all == curve.points.len() && !curve.name.is_empty() => Some(curve.name.clone()),
            _ => Some(about(&curve.name, &some_of(&loads))),
        }
    });
    match &Vec::from_iter(names)[..] {
        [] => String::new(),
        names => {
            format!("Not drawn, as buffering or hidden tokens hid the speed: {}.", some_of(names))
        }
    }
}

/// The chart, and where the cost varies, the same points by their cost. None with fewer than two
/// points.
pub fn charts(curves: &[&LoadCurve]) -> Vec<Chart> {
    // Each step of a sweep of lengths is another workload.
    let curves = curves.iter().copied().filter(|curve| curve.axis != Some(Axis::InputTokens));
    let curves = Vec::from_iter(curves);
    let has_gpus = |curve: &&LoadCurve| curve.points.iter().all(|it| it.group.gpus.is_some());
    let is_per_gpu = curves.iter().all(has_gpus);
    let placed = place(&curves, is_per_gpu);
    if placed.len() < 2 {
        return Vec::new();
    }
    let (title, y_name) = match is_per_gpu {
        true => ("Throughput per GPU against speed per user", "output tokens/s per GPU"),
        false => ("Throughput against speed per user", "output tokens/s of the whole endpoint"),
    };
    let mut chart = Chart::new(title, SPEED, Unit::Number).y_named(y_name).wide();
    let is_one_workload = curves.iter().all(|curve| curve.workload == curves[0].workload);
    add_curves(&mut chart, &curves, &placed, |it| {
        let label = [Some(it.point.load.clone()), it.cost().map(usd)].into_iter().flatten();
        // A label off the front must not take the room of one on it.
        let is_near = |other: &Placed| (other.throughput / it.throughput - 1.0).abs() < NEAR;
        let has_room = || !placed.iter().any(|other| other.is_on_front && is_near(other));
        let is_labelled =
            if it.is_on_front { is_one_workload } else { curves.len() == 1 && has_room() };
        let label = Vec::from_iter(label.filter(|_| is_labelled)).join(" · ");
        it.at(Some(it.throughput)).labelled(&label)
    });
    add_fronts(&mut chart, &curves, &placed);
    let floor = Limits::of_curves(&curves).speed();
    let limit = |chart: &mut Chart| {
        floor
            .into_iter()
            .for_each(|it| chart.limit_x(it, &format!("SLO: at least {}", number(it))));
    };
    limit(&mut chart);

    let costs = Vec::from_iter(placed.iter().filter_map(Placed::cost));
    let sentences = [
        (true, "Up and to the right is better."),
        (
            placed.iter().any(|it| it.is_on_front),
            "The Pareto front joins the loads that no other beats on both, leaving out any that \
             missed the SLO, was overloaded or is in doubt.",
        ),
        (
            !placed.iter().any(|it| it.is_on_front),
            "There is no Pareto front: every load missed the SLO, was overloaded or is in doubt.",
        ),
        (
            !is_one_workload,
            "The lines are of different workloads, and each workload has its own front.",
        ),
        (is_one_workload && !costs.is_empty(), "Prices are for a million output tokens."),
        (
            !is_per_gpu && !curves.iter().any(has_gpus),
            "Throughput is the whole endpoint's: set `gpus` to see it per GPU.",
        ),
        (
            !is_per_gpu && curves.iter().any(has_gpus),
            "Throughput is each whole endpoint's, as some have no `gpus`.",
        ),
        (true, &left_out(&curves)),
    ];
    let said = sentences.into_iter().filter(|(applies, _)| *applies);
    let chart = said.fold(chart, |chart, (_, sentence)| chart.explained(sentence));

    // One curve's costs are all on its labels.
    let by_cost = (curves.len() > 1 && costs.len() > 1).then(|| {
        let chart = Chart::new("Cost against speed per user", SPEED, Unit::Dollars).log_y();
        let mut chart = chart.y_named("a million output tokens").wide();
        add_curves(&mut chart, &curves, &placed, |it| it.at(it.cost()));
        limit(&mut chart);
        chart.explained("Down and to the right is better.")
    });
    [chart].into_iter().chain(by_cost).collect()
}
