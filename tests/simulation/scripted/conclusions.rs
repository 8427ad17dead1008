//! What `compare` concludes, from the journals of whole runs.

use common::{Axis, RegionId, Study};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::*;

/// A second user on a slot waits 500 ms for it, which misses this.
const USERS: &str = "[load]\nconcurrency = 2\nduration = '15s'\n[slo]\nttft = { p95 = '150ms' }";

fn sweep(endpoint: &str, count: &'static [usize], levels: &[u32]) -> Outcome {
    let levels = levels.iter().copied().map(f64::from).collect();
    let study = Study::Sweep { axis: Axis::Concurrency, levels, skip: Default::default() };
    Setup::new(&format!("{endpoint}\n{USERS}")).study(study).answering(slots(count, ms(500))).run()
}

/// Four users, whose first token takes `ttft_ms` and up to 5% more.
fn steady(rest: &str, ttft_ms: impl Fn(&Request) -> u64 + 'static) -> Setup {
    let profile = format!("{rest}\n[load]\nconcurrency = 4\nrequests = 160");
    Setup::new(&profile).answering(move |request| {
        let ttft = Micros(ttft_ms(request) * (1000 + request.index * 37 % 50));
        Answer::Stream { ttft, itl: ms(10), tokens_per_event: 1 }
    })
}

fn compare(runs: &[&Outcome]) -> compare::Comparison {
    Outcome::compare_all(('A'..).map(String::from).zip(runs.iter().copied()))
}

fn conclusion(comparison: &compare::Comparison) -> Value {
    serde_json::from_str::<Value>(&comparison.json()).unwrap()["conclusion"].take()
}

#[track_caller]
fn assert_concludes(runs: &[&Outcome], headline: &str, detail: &str) {
    let conclusion = conclusion(&compare(runs));
    assert!(conclusion["headline"].as_str().unwrap().contains(headline), "{conclusion:#}");
    assert!(conclusion["details"].to_string().contains(detail), "{conclusion:#}");
}

#[test]
fn capacities_that_are_known_closely_are_compared_by_a_factor_and_by_cost() {
    let a = sweep("price = { per_hour = 10 }", &[8], &[8, 9]);
    let b = sweep("price = { per_hour = 13.8 }", &[16], &[16, 18]);
    let twice = "B holds twice the users of A (16 against 8), at 31% less a token.";
    assert_concludes(&[&a, &b], twice, "A's limit is between 8 and 9 users");
    assert_concludes(&[&b, &a], "B holds 50% fewer users than A (8 against 16), at 45% more", "");
}

#[test]
fn a_coarse_sweep_shows_which_holds_more_but_not_by_what_factor() {
    let [a, b] = [&[4], &[9]].map(|count| sweep("", count, &[4, 8, 16]));
    let more = "B holds more users than A (8 against 4, of the loads tried).";
    assert_concludes(&[&a, &b], more, "would say by how much");
}

#[test]
fn capacities_whose_ranges_overlap_are_not_told_apart() {
    let [a, b] = [&[4], &[6]].map(|count| sweep("", count, &[4, 8]));
    assert_concludes(&[&a, &b], "cannot tell whether B holds more users than A", "At 4 users");
    let [a, b] = [4, 8].map(|most| sweep("", &[64], &[2, most]));
    assert_concludes(&[&a, &b], "cannot tell whether B holds more", "A's limit is 4 users or more");
}

#[test]
fn being_quicker_at_a_shared_load_is_no_win_while_the_capacities_are_unsettled() {
    let levels = vec![4.0, 8.0];
    let study = Study::Sweep { axis: Axis::Concurrency, levels, skip: Default::default() };
    let quicker = Setup::new(USERS).study(study).answering(slots(&[4], ms(400))).run();
    let runs = [&sweep("", &[6], &[4, 8]), &quicker];
    assert_concludes(
        &runs,
        "holds more users than A. At 4 users, compared with A, B has 25% more",
        "",
    );
    assert_eq!(conclusion(&compare(&runs))["findings"][0]["leaning"], "unclear");
}

#[test]
fn more_users_on_many_more_gpus_is_no_plain_win() {
    let (a, b) = (sweep("gpus = 2", &[8], &[8, 9]), sweep("gpus = 8", &[16], &[16, 18]));
    assert_concludes(&[&a, &b], "on 8 GPUs against 2, but with 50% less throughput per GPU.", "");
    assert_eq!(conclusion(&compare(&[&a, &b]))["findings"][0]["leaning"], "mixed");
}

#[test]
fn a_run_on_its_own_compares_its_endpoints() {
    let both = "name = 'a'\n[[endpoint]]\nname = 'b'\nurl = 'http://127.0.0.1/v1'\nmodel = 'm'";
    let run = sweep(both, &[2, 4], &[2, 4]);
    assert_concludes(&[&run], "A: b holds more users than A: a (4 against 2", "");
}

#[test]
fn one_of_several_is_the_best_only_if_it_beats_each_of_the_others() {
    let [a, b, c] = [&[2], &[8], &[4]].map(|count| sweep("", count, &[2, 4, 8, 16]));
    assert_concludes(&[&a, &b, &c], "B is the best of the 3. B holds more users than C", "C holds");
    assert_concludes(&[&a, &b, &b], "None is surely the best. Compared with A, 2 are better", "");
}

#[test]
fn runs_at_one_load_are_compared_by_the_figures_that_surely_differ() {
    let [a, b] = [200, 100].map(|ttft| steady("", move |_| ttft).run());
    let gain =
        "At 4 users, compared with A, B has 72% more throughput and 50% less time to the first";
    assert_concludes(&[&a, &b], gain, "");
    assert_concludes(&[&a, &a], "these runs cannot tell B from A", "");
}

#[test]
fn nothing_is_concluded_between_unlike_runs() {
    let base = steady("", |_| 200).run();
    for (other, why) in [
        (steady("[request]\ninput_tokens = 10\noutput_tokens = 5", |_| 100), "differ in input"),
        (steady("[slo]\nttft = { p95 = '1s' }", |_| 100), "their SLOs differ"),
        (Setup::new("[load]\nconcurrency = 2\nrequests = 40"), "(2 users against 4 users)"),
        (Setup::new("[load]\nrate = 4\nrequests = 40"), "differ in kind of load"),
        (
            steady("", |_| 0)
                .answering(|_| Answer::Altered(|reply| reply.usage.as_mut().unwrap().output = 3)),
            "B's replies had 40% fewer tokens",
        ),
    ] {
        let headline = &conclusion(&compare(&[&base, &other.run()]))["headline"];
        let headline = headline.as_str().unwrap();
        assert!(
            headline.starts_with("These runs cannot tell") && headline.contains(why),
            "{headline}"
        );
    }
    let stopped = steady("", |_| 100).start().at(secs(3)).stop().finish();
    assert_concludes(
        &[&base, &stopped],
        "cannot tell whether B is better than A: B ended early",
        "",
    );
}

#[test]
fn a_buffered_stream_is_not_called_fast() {
    let run = |ttft, itl| {
        let answer = Answer::Stream { ttft: ms(ttft), itl, tokens_per_event: 1 };
        steady("[request]\noutput_tokens = 20", |_| 0).answering(move |_| answer).run()
    };
    let runs = [&run(60, ms(10)), &run(250, Micros(1))];
    assert_concludes(&runs, "times the time to the first token", "buffered");
    assert_eq!(conclusion(&compare(&runs))["findings"][0]["leaning"], "worse");
}

#[test]
fn a_region_that_went_the_other_way_is_named() {
    let run = |near, far| {
        let ttft = move |request: &Request| if request.region == RegionId(0) { near } else { far };
        steady("", ttft).workers_in(&["eu", "us"]).run()
    };
    let runs = [&run(100, 400), &run(150, 200)];
    assert_concludes(&runs, "less time to the first", "From region eu, B has 50% more time");
    assert_eq!(conclusion(&compare(&runs))["findings"][0]["leaning"], "mixed");
}

#[test]
fn nightly_runs_show_the_run_at_which_they_changed_in_whatever_order_they_are_given() {
    // Each night differs from the last by more than its own noise.
    let ttfts = [100, 106, 97, 103, 95, 101, 152, 147, 155];
    let nights =
        Vec::from_iter((0..).zip(ttfts).map(|(night, ttft)| {
            steady("", move |_| ttft).starting_at(secs(86_400 * night)).run()
        }));
    let compare = |runs: &[Outcome]| {
        Outcome::compare_all(runs.iter().enumerate().rev().map(|(n, it)| (format!("night{n}"), it)))
    };
    let all = compare(&nights);
    let headline = conclusion(&all)["headline"].to_string();
    assert!(headline.contains("It changed at night6 (1970-01-07), with"), "{headline}");
    assert!(headline.contains("51% more time to the first token"), "{headline}");
    assert!(all.html().contains(r#""marks":[[6.0,"night6"]]"#));
    let before = conclusion(&compare(&nights[..6]));
    assert_eq!(before["headline"], "Over 6 runs, no figure surely moved to a new level.");
}

#[test]
fn the_terminal_form_is_short_and_every_form_keeps_names_as_text() {
    let label = format!("[labels]\nnote = '{}'", "模型 ".repeat(50));
    let levels = Vec::from_iter(1..=12);
    let runs = [sweep("", &[2], &levels), sweep(&label, &[4], &levels)];
    let names = ["<img src=x>\x1b[2J", "[a](b) 模型"].map(String::from);
    let comparison = Outcome::compare_all(names.into_iter().zip(&runs));
    let (text, page, markdown) = (comparison.text(), comparison.html(), comparison.markdown());
    assert!(text.lines().count() <= 30 && text.lines().all(|line| line.width() <= 80), "{text}");
    let content = page.split("</main>").next().unwrap();
    assert!(content.contains("&lt;img src=x&gt;") && content.contains("SLO met"));
    assert!(!content.contains("<img") && !markdown.contains("[a]("), "{markdown}");
    assert!([&text, content, &markdown].iter().all(|it| !it.contains('\x1b')));
}
