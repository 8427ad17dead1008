//! The coordinator dies or stalls. The load stops within a lease, and then goes on where it was.

use super::*;

const CRASH: Fault = Fault::KillCoordinator { commit_lands: false, clock_step_s: 0 };

/// 400 requests on two workers, whose coordinator has `fault` for half a minute after five seconds.
fn goes_on_after(fault: Fault) {
    let load = "[load]\nrate = 20\narrivals = 'constant'\nwarmup = '1s'\nduration = '20s'";
    let run = Setup::new(&format!("{PRICE}\n{load}\n[budget]\nmax_spend = 5")).workers(2).start();
    let outcome = run.at(secs(5)).inject(fault, 0, secs(30)).finish();
    assert_eq!(outcome.arrivals_in(9000..35_000), 0);
    outcome.finds("outage").has(json!({
        "verdict": "no_slo", "partial": false,
        "overall.requests.scheduled": 400, "overall.requests.succeeded": 400,
    }));
    outcome.has_about("overall.steady_output_tokens_per_s", 100.0);
    outcome.has_about("overall.requests_per_s", 400.0 / 20.05);
}

#[test]
fn a_crash_loses_nothing_and_is_in_no_rate() {
    goes_on_after(CRASH);
}

#[test]
fn a_stall_loses_nothing_and_is_in_no_rate() {
    goes_on_after(Fault::FreezeCoordinator);
}

#[test]
fn a_time_of_day_that_went_back_meanwhile_changes_no_count() {
    let load = "[load]\nrate = 20\narrivals = 'constant'\nduration = '20s'";
    let crash = Fault::KillCoordinator { commit_lands: false, clock_step_s: -3600 };
    let outcome = Setup::new(load).start().at(secs(5)).inject(crash, 0, secs(30)).finish();
    outcome.has(json!({"partial": false, "overall.requests.succeeded": 400}));
}

#[test]
fn arrivals_whose_lease_was_stored_but_never_sent_are_counted() {
    let load = "[load]\nrate = 20\narrivals = 'constant'\nduration = '20s'";
    let crash = Fault::KillCoordinator { commit_lands: true, clock_step_s: 0 };
    let outcome = Setup::new(load).start().at(secs(5)).inject(crash, 0, secs(30)).finish();
    outcome.has(json!({
        "partial": false, "overall.requests.scheduled": 400,
        "overall.requests.skipped": 400 - outcome.served.len(),
    }));
}

#[test]
fn users_stop_within_a_lease_and_send_the_rest_afterwards() {
    let run = Setup::new("[load]\nconcurrency = 4\nrequests = 400").workers(2).start();
    let outcome = run.at(secs(2)).inject(Fault::FreezeCoordinator, 0, secs(30)).finish();
    assert_eq!(outcome.arrivals_in(5000..32_000), 0);
    outcome.has(json!({"partial": false, "overall.requests.succeeded": 400}));
}

#[test]
fn a_resumed_run_keeps_its_cap_and_can_use_it() {
    let rest = "[load]\nconcurrency = 8\n[budget]\nmax_spend = 0.04";
    let run = Setup::new(&format!("{PRICE}\n{rest}")).workers(2).start();
    let outcome = run.at(secs(3)).inject(CRASH, 0, secs(10)).finish();
    outcome.has(json!({"stop_reason": "spend_cap", "spend_usd": outcome.bill_usd}));
    assert_within(outcome.bill_usd, 0.038..=0.04);
}

#[test]
fn local_workers_leave_every_result_and_each_job_is_sent_once() {
    let rate = "rate = 20\narrivals = 'constant'\nduration = '20s'";
    for (load, commit_lands) in
        [(rate, true), (rate, false), ("concurrency = 4\nrequests = 400", true)]
    {
        let profile = format!("{PRICE}\n[load]\n{load}\n[budget]\nmax_spend = 0.02");
        let crash = Fault::KillCoordinator { commit_lands, clock_step_s: 0 };
        let run = Setup::new(&profile).workers(2).local().start();
        let outcome = run.at(secs(5)).inject(crash, 0, secs(30)).finish();
        outcome.has(json!({
            "partial": false, "overall.requests.succeeded": 400,
            "spend_usd": outcome.bill_usd, "spend_unconfirmed_usd": 0,
        }));
        let mut sent: Vec<_> = outcome.served.iter().map(|served| served.request.index).collect();
        sent.sort_unstable();
        assert!(sent.into_iter().eq(0..400), "{load}");
    }
}
