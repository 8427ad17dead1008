//! Agents: their timing, their failures, and how many of them a server holds.

use common::{Axis, ErrorKind, Study};

use super::*;

/// Each call takes 100 ms, unless a test says otherwise.
fn agents(load: &str, agent: &str) -> Setup {
    let request = "[request]\ninput_tokens = 100\noutput_tokens = 5";
    Setup::new(&format!(
        "[load]\n{load}\n{request}\nagent = {{ tool_result_tokens = 95, {agent} }}"
    ))
}

const WITH_SUBAGENTS: &str = "steps = 2, tool_time = '1s', subagents = 2, subagent_steps = 2";

#[test]
fn sub_agents_run_side_by_side_and_their_parent_waits_for_them() {
    let outcome = agents("concurrency = 1\nrequests = 6", WITH_SUBAGENTS).run();
    assert_eq!(outcome.arrivals_ms(), [0, 100, 100, 1200, 1200, 2300]);
    let contexts = outcome.served.iter().map(|served| served.request.input_tokens);
    assert_eq!(Vec::from_iter(contexts), [100, 100, 100, 200, 200, 200]);
    outcome.has_about("overall.session_ms.p50", 2400.0).has(json!({
        "overall.sessions.started": 1, "overall.sessions.completed": 1, "overall.concurrency.peak": 2,
    }));
}

#[test]
fn a_parent_goes_on_without_its_failed_sub_agent_but_not_after_its_own_failure() {
    let failing = |turn| {
        let setup = agents("rate = 0.1\narrivals = 'constant'\nduration = '9s'", WITH_SUBAGENTS);
        setup.answering(move |request| match request.at.is_some() && request.turn == turn {
            true => Answer::Refuse(500, ErrorKind::ServerError),
            false => Answer::after_ms(60),
        })
    };
    for (turn, sent, not_sent) in [(1, 5, 1), (0, 1, 5)] {
        failing(turn).run().has(json!({
            "overall.requests.scheduled": sent, "overall.sessions.calls_not_sent": not_sent,
            "overall.sessions.failed": 1, "overall.sessions.completed": 0,
        }));
    }
}

#[test]
fn a_long_session_stops_at_the_end_and_its_user_starts_no_other() {
    let load = "concurrency = 1\nduration = '30s'\nmidway = false";
    let outcome = agents(load, "steps = 100, tool_time = '20s'").run();
    assert_eq!(outcome.arrivals_ms(), [0, 20_100]);
    outcome.has(json!({"overall.sessions.started": 1, "overall.sessions.cut_off": 1}));
    assert_within(outcome.number("elapsed_s"), ..40.0);
}

#[test]
fn a_session_ends_with_the_stage_that_had_room_for_its_user() {
    let stage = |users| format!("[[load.stage]]\nconcurrency = {users}\nduration = '10s'");
    let outcome =
        agents(&[stage(5), stage(1)].join("\n"), "steps = 1000, tool_time = '900ms'").run();
    assert_within(outcome.arrivals_in(11_000..19_000), 7..=9);
}

#[test]
fn a_short_load_has_the_contexts_of_a_long_one_and_none_waits_behind_the_priming() {
    // Priming 200 sessions takes 5 s, and after that nothing needs to queue.
    let setup = agents(
        "concurrency = 200\nduration = '30s'",
        "steps = { min = 2, max = 100 }, tool_time = '10s'",
    );
    let outcome = setup.answering(slots(&[4], ms(100))).run();
    outcome.has(json!({"overall.sessions.midway": 200}));
    // Over all calls of such sessions, the mean call is the 34th.
    let context = outcome.number("overall.tokens.input") / outcome.requests("succeeded") as f64;
    assert_within(context, 3100.0..3750.0);
    assert_within(outcome.number("overall.ttft_ms.max"), ..400.0);
    assert_within(outcome.number("overall.steady_requests_per_s"), 18.0..22.0);
}

#[test]
fn a_limit_on_sessions_is_missed_by_those_that_never_end_in_the_step() {
    let run = |steps: &str| {
        let load =
            "concurrency = 40\nduration = '60s'\nmidway = false\n[slo]\nsession = { p90 = '20s' }";
        agents(load, &format!("steps = {steps}, tool_time = '900ms'")).run()
    };
    run("{ min = 2, max = 15 }").says("pass", "");
    run("{ min = 2, max = 200 }").says("fail", "session.p90");
}

#[test]
fn a_rate_of_sessions_earns_no_pass_while_they_are_still_building_up() {
    let run = |warm_up| {
        let load = format!(
            "rate = 1\nduration = '60s'\nwarmup = {warm_up}\n[slo]\nttft = {{ p95 = '1s' }}"
        );
        agents(&load, "steps = 30, tool_time = '3s'").run()
    };
    run("0").says("inconclusive", "add a warm-up");
    run("'100s'").says("pass", "");
}

/// Four at once, for a millisecond for each 10 tokens of the prompt.
fn slower_with_context() -> impl Fn(&Request) -> Answer {
    let free_at = std::cell::RefCell::new([common::Micros::ZERO; 4]);
    move |request| {
        let mut free_at = free_at.borrow_mut();
        let slot = free_at.iter_mut().min().unwrap();
        *slot = request.run_time.max(*slot) + ms(request.input_tokens / 10);
        Answer::Stream { ttft: *slot - request.run_time, itl: ms(1), tokens_per_event: 1 }
    }
}

/// A session has 40 calls of 205 ms on average, and 156 s of pauses. So the server is saturated by
/// 0.49 sessions a second, or 80 users. At their first calls it would hold 1,600.
fn long_sessions(load: &str) -> Setup {
    let load = format!("{load}\n[slo]\nttft = {{ p95 = '1s' }}");
    agents(&load, "steps = 40, tool_time = { min = '2s', max = '6s' }")
        .answering(slower_with_context())
}

#[test]
fn a_search_finds_how_many_agents_a_server_holds() {
    let search = |axis| Study::Search { axis, precision: 0.1, max_steps: 20 };
    let users =
        long_sessions("concurrency = 20\nduration = 'auto'").study(search(Axis::Concurrency));
    assert_within(users.run().says("pass", "").number("capacity.concurrency"), 65.0..=92.0);
}

#[test]
fn a_sweep_of_rates_warms_each_step_up_for_a_session_s_length() {
    let sweep = Study::Sweep { axis: Axis::Rate, levels: vec![0.3, 0.7], skip: Default::default() };
    let outcome =
        long_sessions("rate = 0.3\narrivals = 'constant'\nduration = '30s'").study(sweep).run();
    outcome.has(json!({"capacity.rate": 0.3}));
}

#[test]
fn a_pause_that_restarts_long_sessions_is_no_pass() {
    let paused = |steps: u32| {
        let load = "concurrency = 4\nduration = '60s'\n[slo]\nttft = { p50 = '1s' }";
        let run = agents(load, &format!("steps = {steps}, tool_time = '1s'")).start();
        let fault = Fault::KillCoordinator { commit_lands: true, clock_step_s: 0 };
        run.at(secs(10)).inject(fault, 0, secs(20)).finish()
    };
    paused(100).says("inconclusive", "began afresh");
    paused(3).says("pass", "met");
}

#[test]
fn calls_that_fill_the_sessions_of_only_a_few_users_are_no_pass() {
    let run = |requests: u32| {
        let load =
            format!("concurrency = 10\nrequests = {requests}\n[slo]\nttft = {{ p50 = '1s' }}");
        agents(&load, "steps = 30, tool_time = '100ms'").run()
    };
    run(90).says("inconclusive", "at most 3 of the 10 users took part").finds("users");
    run(300).says("pass", "met");
}
