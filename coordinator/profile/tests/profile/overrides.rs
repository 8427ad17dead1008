use common::plan::{Distribution, Input};
use common::{Micros, Share};
use tokenstorm_profile::{Quick, STARTER, quick};

use crate::*;

#[test]
fn set_reaches_keys_by_name_position_and_wildcard() {
    let sets = [
        "load.rate=80",
        "load.warmup=unset",
        "endpoint.model=3.10",
        "endpoint.local.body.top_p=0.5",
        "request.0.weight=5",
        "request.summary.prompt=What is 1+1=?",
        "request.summary.output_tokens.min=1",
        "request.summary.output_tokens.max=9",
        "request.*.stream=false",
        "slo.e2e.p99.9=20s",
    ];
    let loaded = try_load(STARTER, &sets).unwrap();
    let set = &loaded.plan;
    assert_eq!(set.load.shape.stages.iter().map(|stage| stage.to).collect::<Vec<_>>(), [80.0]);
    assert_eq!(set.endpoints[0].default_target.model, "3.10");
    assert_eq!(set.endpoints[0].body["top_p"], 0.5);
    assert_eq!(set.requests[0].weight, 5.0);
    assert_eq!(set.requests[1].input, Input::Prompt("What is 1+1=?".into()));
    assert_eq!(set.requests[1].output_tokens, Distribution::Uniform { min: 1, max: 9 });
    assert!(set.requests.iter().all(|request| !request.stream));
    let last = set.requests[0].slo.latencies[2];
    assert_eq!((last.percentile, last.limit), (Share::P999, Micros::from_secs(20)));
    assert_eq!(&plan(&loaded.resolved_toml, &[]), set);
}

#[test]
fn rate_and_concurrency_replace_those_of_the_profile() {
    let users = with_load("concurrency = 3\nthink_time = '1s'\nduration = '10s'");
    assert_eq!(plan(&users, &["load.rate=5"]), plan(&with(""), &[]));
    assert_eq!(plan(&with(""), &["load.concurrency=3", "load.think_time=1s"]), plan(&users, &[]));
}

#[test]
fn two_overrides_that_conflict_are_refused() {
    assert_says(&error(&with(""), &["load.concurrency=2", "load.rate=5"]), "cannot go with");
}

#[test]
fn a_bad_override_is_named() {
    for (set, expected) in [
        ("load.duration=30", "--set load.duration=30: `duration` needs a unit"),
        ("load.rat=3", "--set load.rat=3: unknown key `rat`: did you mean `rate`?"),
        ("load.rate", "takes key=value"),
        ("load.rate=", "the value is empty"),
        ("load..rate=1", "joined by dots"),
        ("load.rate.x=1", "unknown key `x`"),
        ("request.weight=1", "say which one, as in request.0.weight: chat, summary"),
        ("request.2.weight=1", "there is no request `2`"),
        ("endpoint.modle=1", "did you mean `model`?"),
        ("endpoint.price.input=1", "--set endpoint.price.input=1: `output` is missing"),
    ] {
        let message = error(STARTER, &[set]);
        assert_says(&message, expected);
        assert!(message.starts_with("--set"), "{message}");
    }
}

fn flags() -> Quick {
    Quick {
        url: Some("http://127.0.0.1:8000/v1".into()),
        model: Some("sim".into()),
        ..Quick::default()
    }
}

#[test]
fn a_quick_run_is_short_unless_told_otherwise() {
    for (flags, load) in [
        (flags(), "concurrency = 1\nrequests = 10"),
        (Quick { concurrency: Some(8), ..flags() }, "concurrency = 8\nrequests = 80"),
        (Quick { rate: Some("2.5".into()), ..flags() }, "rate = 2.5\nrequests = 25"),
        (Quick { duration: Some("5s".into()), ..flags() }, "concurrency = 1\nduration = '5s'"),
    ] {
        assert_eq!(quick(&flags, &[], 42).unwrap().plan, plan(&with_load(load), &[]));
    }
}

#[test]
fn flags_work_on_top_of_a_profile() {
    let prompt = "\"quoted\" = 'and'\nbroken ";
    let flags = Quick { prompt: Some(prompt.into()), seed: Some(u64::MAX), ..Quick::default() };
    let plan = parse(STARTER, "p", Path::new(""), &flags.overrides().unwrap(), 1).unwrap().plan;
    assert!(plan.requests.iter().all(|request| request.input == Input::Prompt(prompt.into())));
    assert_eq!(plan.seed, u64::MAX);
}

#[test]
fn errors_of_a_quick_run_speak_of_flags() {
    for (flags, expected) in [
        (Quick::default(), "give one its --url and --model"),
        (Quick { model: None, ..flags() }, "--model is missing"),
        (Quick { duration: Some("5".into()), ..flags() }, "--duration needs a unit"),
        (
            Quick { rate: Some("1".into()), concurrency: Some(1), ..flags() },
            "--concurrency cannot go with --rate",
        ),
        (
            Quick { max_spend: Some("1".into()), ..flags() },
            "give it --price-input and --price-output",
        ),
        (Quick { price_input: Some(1.0), ..flags() }, "--price-output is missing"),
    ] {
        let message = quick(&flags, &[], 1).unwrap_err().to_string();
        assert_says(&message, expected);
        assert!(!message.contains(": --"), "{message}");
    }
}
