//! The ideal hit share and the causes of misses, against the simulated endpoint's own count.

use crate::harness::*;

const NAMED: &str = "backend_header = 'x-backend'";
const STICKY: &str = "headers = { X-Session-ID = '{{session}}' }";
const CHATS: &str = "[load]\nconcurrency = 1\nrequests = 12\n\
                     [request]\nturns = 4\ninput_tokens = 400\noutput_tokens = 8";

fn lost_tokens(report: &Report, cause: &str) -> f64 {
    report.number(&format!("overall.cache.lost_to.{cause}")) * report.number("overall.tokens.input")
}

#[test]
fn round_robin_loses_to_routing_what_the_server_says_and_a_session_header_mends_it() {
    let sim = Sim::start("--replicas 2 --routing session --template-tokens 30");
    let price = "price = { input = 10, cached = 1, output = 0 }";
    let spread =
        run(&sim.profile(&format!("{NAMED}\n{price}\n{CHATS}")), &format!("{COLD} --max-spend 5"));
    let (lost, truly) = (lost_tokens(&spread, "routing"), sim.truth().cache_misses.routing as f64);
    assert_within(lost / truly, 1.0..1.08);
    assert_within(spread.number("overall.cache.lost_usd") / (lost * 9e-6), 0.999..1.001);
    spread.finds("cache_routing").has(json!({
        "overall.cache.lost_to.eviction": 0.0, "overall.cache.lost_to.expiry": 0.0,
        "overall.cache.lost_to.unknown": 0.0, "by_turn.0.cache.ideal_hit_share": 0.0,
        "by_turn.1.cache.hit_share": 0.0,
    }));
    assert_within(spread.number("by_turn.1.cache.lost_to.routing"), 0.5..0.53);

    let sticky = run(&sim.profile(&format!("{NAMED}\n{STICKY}\n{CHATS}")), COLD);
    sticky.has(json!({"overall.cache.lost_tokens": 0}));
    let ideal = |report: &Report| report.number("overall.cache.ideal_hit_share");
    assert_within(ideal(&sticky) - ideal(&spread), -0.02..=0.0);
}

#[test]
fn without_a_backend_or_cached_tokens_the_cause_is_unknown() {
    for (flags, endpoint, finding) in [
        ("--replicas 2", "", "cache_unknown"),
        ("--replicas 2 --hide-cached-tokens", NAMED, "cache_unreported"),
    ] {
        let report = run(&Sim::start(flags).profile(&format!("{endpoint}\n{CHATS}")), COLD);
        let share = |name| report.number(&format!("overall.cache.{name}"));
        assert_within(share("ideal_hit_share"), 0.59..0.61);
        assert_within(
            share("ideal_hit_share") - share("hit_share") - share("lost_to.unknown"),
            -1e-9..1e-9,
        );
        report.finds(finding);
        let markdown = report.file("summary.md");
        let row = markdown.lines().skip_while(|it| !it.contains("| ideal |")).nth(2).unwrap();
        assert_eq!(row.contains("| unknown |"), finding == "cache_unreported", "{row}");
    }
}

/// Each kind of shared text, first with a cache that loses nothing, and then with none.
#[test]
fn text_that_prompts_share_counts_as_reusable_and_never_as_a_false_loss() {
    let system = format!("system = '{}'", "Answer briefly and with care. ".repeat(120));
    let own = format!("prompt = '{}'", "Which river runs past Paris? ".repeat(120));
    for (top, request, ideal) in [
        ("cache = { shared_prefix = 600, groups = 1 }", "input_tokens = 1000", 0.54),
        ("cache = { shared_prefix = 600, groups = 1 }", &own, 0.45),
        ("cache = 'repeat'", &own, 0.9),
        ("", &format!("input_tokens = 400\n{system}"), 0.54),
        ("", &own, 0.0),
    ] {
        let rest = format!(
            "[load]\nconcurrency = 1\nrequests = 10\n[request]\noutput_tokens = 2\n{request}"
        );
        for flags in ["--cache-block 128", "--template-tokens 20", "--prefix-cache 0"] {
            let sim = Sim::start(flags);
            let report = run(&format!("{top}\n{}", sim.profile(&rest)), COLD);
            let share = |name| report.number(&format!("overall.cache.{name}"));
            if flags != "--prefix-cache 0" {
                assert_eq!(share("ideal_hit_share"), share("hit_share"), "{top} {request}");
            } else {
                assert_within(share("ideal_hit_share"), ideal - 0.02..ideal + 0.02);
            }
        }
    }
}
