//! Causes of cache misses, from the workers' machines to the report.

use std::cell::RefCell;
use std::rc::Rc;

use common::random::Key;
use sim::{CacheMisses, Fleet, Routing, Settings};

use super::*;

const CHATS: &str = "backend_header = 'x-backend'\n[load]\nconcurrency = 8\nduration = '150s'\n\
                     [request]\nturns = 8\ninput_tokens = 635\noutput_tokens = 5\n\
                     think_time = { min = '0.5s', max = '8s' }";

/// Each turn adds five blocks of 128 tokens. An uncached token takes 50 µs.
fn chats(settings: Settings) -> (Setup, Rc<RefCell<CacheMisses>>) {
    let fleet = RefCell::new(Fleet::new(&Settings { tokens_per_word: 8.0, ..settings }));
    let truth = Rc::<RefCell<CacheMisses>>::default();
    let misses = truth.clone();
    let setup = Setup::new(CHATS).workers(2).answering(move |request| {
        let (mut fleet, blocks) = (fleet.borrow_mut(), 5 * (request.turn as u64 + 1));
        if request.at.is_none() {
            return Answer::after_ms(60);
        }
        let prompt = Vec::from_iter((0..blocks).map(|block| Key(request.index).with(block).0));
        let backend = fleet.route(&prompt, Some(&request.index.to_le_bytes()), |_| 0);
        let lookup = fleet.serve(backend, &prompt, request.run_time.into());
        *misses.borrow_mut() += lookup.misses;
        let (input, cached) = (128 * blocks, lookup.cached_tokens);
        Answer::Cached { ttft: ms(20) + Micros(50 * (input - cached)), input, cached, backend }
    });
    (setup, truth)
}

fn sticky() -> Settings {
    Settings { replicas: Some(2), routing: Routing::Session, ..Settings::default() }
}

fn lost_tokens(outcome: &Outcome, group: &str, cause: &str) -> f64 {
    let number = |path: &str| outcome.number(&format!("{group}.{path}"));
    number(&format!("cache.lost_to.{cause}")) * number("tokens.input")
}

#[test]
fn each_cause_is_named_across_workers_and_a_restart_of_the_coordinator() {
    for (cause, settings) in [
        ("routing", Settings { routing: Routing::Random, ..sticky() }),
        ("eviction", Settings { prefix_cache: 1300, ..sticky() }),
        ("expiry", Settings { cache_lifetime: Some(secs(5).into()), ..sticky() }),
    ] {
        let (setup, truth) = chats(settings);
        let crash = Fault::KillCoordinator { commit_lands: false, clock_step_s: 0 };
        let outcome = setup.start().at(secs(70)).inject(crash, 0, secs(2)).finish();
        let truth = truth.take();
        let truly = (truth.routing + truth.eviction + truth.expiry) as f64;
        assert_eq!(outcome.number("overall.cache.lost_tokens"), truly, "{cause}");
        let named = lost_tokens(&outcome, "overall", cause);
        assert_within(named / truly, 0.9..1.000_001);
        assert_within(named + lost_tokens(&outcome, "overall", "unknown") - truly, -0.5..0.5);
        for split in ["by_worker", "by_backend", "by_turn"] {
            let groups = outcome.at(split).as_object().unwrap().keys();
            let parts = groups.map(|name| lost_tokens(&outcome, &format!("{split}.{name}"), cause));
            assert_within(parts.sum::<f64>() - named, -0.5..0.5);
        }
        let added_ms = 0.05 * truly / outcome.number("overall.requests.succeeded");
        outcome.finds(&format!("cache_{cause}")).has_about("overall.cache.lost_ttft_ms", added_ms);
        match cause {
            "eviction" => {
                assert_within(outcome.count("overall.cache.capacity_tokens"), 9_900..11_000)
            }
            "expiry" => assert_within(
                outcome.at("overall.cache.lifetime_s")[0].as_f64(),
                Some(4.7)..Some(5.0),
            ),
            _ => assert!(outcome.text.contains("X-Session-ID"), "{}", outcome.text),
        }
    }
}

#[test]
fn a_cache_that_loses_nothing_is_shown_at_its_ideal_with_no_finding() {
    let outcome = chats(sticky()).0.run();
    assert_eq!(outcome.at("overall.cache.ideal_hit_share"), outcome.at("overall.cache_hit_share"));
    assert_within(outcome.number("overall.cache.hit_share"), 0.74..0.78);
    assert!(outcome.text.contains("Prefix cache") && !outcome.text.contains("missed the cache"));
}
