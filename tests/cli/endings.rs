//! What a run makes of replies that end oddly inside a 200.

use crate::harness::*;

/// A run in which one reply in `period` has this choice after its text.
fn ending_with(choice: Value, period: usize) -> Report {
    let mock = Mock::start(move |_, number| {
        let text = json!({"choices": [{"delta": {"content": "Hi"}}]});
        let end = json!({"choices": [choice]});
        let events = format!("data: {text}\n\ndata: {end}\n\ndata: [DONE]\n\n");
        match number % period {
            0 => http("200 OK", "text/event-stream", &events),
            _ => chat_stream("Hi"),
        }
    });
    let rest = "[request]\ninput_tokens = 10\noutput_tokens = 2\n\
        [load]\nconcurrency = 1\nrequests = 200\n[slo]\ne2e.p50 = '60s'";
    run(&profile(&mock.url, rest), COLD)
}

#[test]
fn a_known_reason_passes() {
    ending_with(json!({"finish_reason": "eos"}), 10)
        .has(json!({"verdict": "pass", "overall.quality.unconfirmed_end": 0}));
}

#[test]
fn an_unknown_reason_is_named_and_cannot_give_a_pass() {
    ending_with(json!({"finish_reason": "preempted"}), 10)
        .has(json!({"verdict": "inconclusive", "overall.quality.unconfirmed_end": 20}))
        .finds("unconfirmed_end")
        .says("no known finish reason (\"preempted\")");
}

#[test]
fn too_few_unknown_reasons_to_change_an_objective_still_pass() {
    ending_with(json!({"finish_reason": "preempted"}), 200)
        .has(json!({"verdict": "pass", "overall.quality.unconfirmed_end": 1}))
        .finds("unconfirmed_end");
}

#[test]
fn an_end_marker_alone_cannot_give_a_pass() {
    ending_with(json!({}), 10)
        .has(json!({"verdict": "inconclusive"}))
        .says("with no finish reason");
}

#[test]
fn a_spent_budget_stops_the_run() {
    let error = json!({"error": {"message": "No money", "type": "budget_exceeded", "code": "400"}});
    let mock =
        Mock::start(move |_, _| http("200 OK", "text/event-stream", &format!("data: {error}\n\n")));
    run(&profile(&mock.url, ENDLESS), COLD).says("its quota is spent: No money");
}
