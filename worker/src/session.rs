//! The one send loop: a job's turns, each from its prompt to its recorded result.

use std::rc::Rc;
use std::time::Instant;

use client::{Ask, Prepared, SendOptions};
use common::{Message, Micros, Prompt, Purpose, Reply, Role, TokenBound, Usage};
use prompts::PromptId;
use proto::turn::Input;

use crate::engine::Core;
use crate::machine::{Admission, Observation, Ticket, credible_usage, succeeded};

/// A waiting request looks again this often, to learn that it has become too late.
const LOOK_AGAIN: Micros = Micros::from_millis(100);
/// The end of a wait for a due time is left to the core's exact alarm.
const LAST_STRETCH: Micros = Micros::from_millis(5);

/// Closes its ticket however the task ends, so that an aborted request is still accounted for.
struct Session {
    core: Rc<Core>,
    ticket: Option<Ticket>,
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            let shared = &self.core.shared;
            shared.act(|machine| machine.close(shared.clock.now(), ticket));
        }
    }
}

pub fn serve(core: Rc<Core>, ticket: Ticket) -> impl Future<Output = ()> {
    // Made out here, so that a task aborted before its first poll closes the ticket too.
    let mut session = Session { core: core.clone(), ticket: Some(ticket) };
    async move {
        let shared = &core.shared;
        while let Some(ticket) = &mut session.ticket {
            let mut history = Vec::new();
            while send_turn(&core, ticket, &mut history).await {}
            let closed_loop = ticket.job.due_us.is_none();
            // A user carries straight on in this task, with no hand-over to the pacer.
            session.ticket = shared.act(|machine| {
                let now = shared.clock.now();
                machine.close(now, session.ticket.take()?);
                closed_loop.then(|| machine.claim(core.index, now))?
            });
            if closed_loop && session.ticket.is_none() {
                shared.work_arrived[core.index].notify_one();
            }
        }
    }
}

/// Gives whether another turn follows.
async fn send_turn(core: &Core, ticket: &mut Ticket, history: &mut Vec<Message>) -> bool {
    let shared = &core.shared;
    let (endpoint, request_type) = (ticket.endpoint as usize, ticket.job.request_type as usize);
    let (turn, calibration) = (ticket.current_turn(), ticket.calibration());
    let step = &ticket.orders().step;
    let id = PromptId {
        step: step.id,
        lane: calibration.lane,
        index: ticket.job.index,
        turn: ticket.turn as u32,
    };
    let prompt = shared.writer.write(
        id,
        request_type,
        turn,
        calibration.tokens_per_word.unwrap_or(1.0),
        std::mem::take(history),
    );
    let (output_tokens, limit_field) = (turn.output_tokens, calibration.limit_field);
    let prepared = core.client.prepare(Ask {
        endpoint,
        request_type,
        prompt: &prompt,
        output_tokens,
        limit_field,
    });

    let mut bound = prepared.bound();
    if let (Some(Input::Synthetic(synthetic)), 0) = (&turn.input, ticket.turn)
        && shared.plan.requests[request_type].is_framed_like(&shared.plan.requests[0])
    {
        bound.input = calibration.most_tokens_like_the_probe(bound.input, synthetic.tokens);
    }

    let prompt_tokens = match &turn.input {
        Some(Input::Synthetic(synthetic)) if ticket.turn == 0 => synthetic.tokens.into(),
        _ => texts(&prompt).map(|text| text.split_ascii_whitespace().count() as u64).sum(),
    };
    let mut observation = Observation { prompt_tokens, ..Observation::default() };
    if matches!(step.purpose, Purpose::Probe { .. }) {
        observation.round_trip = Box::pin(core.client.round_trip(endpoint)).await;
    }
    let (checks, telemetry) = (&shared.checks[request_type], &shared.plan.telemetry);
    let has_next_turn = ticket.turn + 1 < ticket.job.turns.len();
    let traces_content = telemetry.tracing && telemetry.content;
    let keep_text =
        has_next_turn || checks.is_some() || traces_content || shared.plan.tokenizer.is_some();
    let prompt = keep_text.then_some(prompt);
    observation.trace = telemetry.tracing.then(rand::random);

    let Some((started, reply)) =
        exchange(core, ticket, &prepared, bound, observation.trace, keep_text).await
    else {
        return false;
    };
    observation.frozen = core.pulse.stood_still_since(started);
    if let Some(prompt) = &prompt {
        let expected = ticket.current_turn().expected.as_deref();
        observation.check_failed =
            checks.as_ref().is_some_and(|checks| !checks.pass(&reply.answer, expected));
        observation.prompt_text =
            traces_content.then(|| texts(prompt).collect::<Vec<_>>().join("\n"));
        if succeeded(&reply) && credible_usage(&reply).is_none() {
            observation.tokenized =
                tokenize(core, ticket, prompt, &reply, observation.prompt_tokens);
        }
    }
    observation.reply = reply;
    let (goes_on, others_starve) = shared.act(|machine| {
        (machine.finish(shared.clock.now(), ticket, &observation), machine.is_starved())
    });
    if others_starve {
        shared.gate_moved.notify_waiters();
    }
    if let (true, Some(Prompt::Messages(messages))) = (goes_on, prompt) {
        *history = messages;
        history.push(Message::new(Role::Assistant, observation.reply.answer));
    }
    goes_on
}

fn texts(prompt: &Prompt) -> impl Iterator<Item = &str> {
    let messages = match prompt {
        Prompt::Messages(messages) => &messages[..],
        Prompt::Body(_) => &[],
    };
    messages.iter().map(|message| message.text.as_str())
}

fn tokenize(
    core: &Core,
    ticket: &Ticket,
    prompt: &Prompt,
    reply: &Reply,
    rough_input: u64,
) -> Option<Usage> {
    let count = |text: &str| core.shared.writer.count(text);
    // A synthetic prompt was built to its exact length.
    let is_exact =
        ticket.turn == 0 && matches!(ticket.current_turn().input, Some(Input::Synthetic(_)));
    let input =
        if is_exact { rough_input } else { texts(prompt).map(count).sum::<Option<u64>>()? };
    Some(Usage {
        input,
        output: count(&reply.answer)? + count(&reply.other_text)?,
        ..Usage::default()
    })
}

/// Sends the turn once it is admitted, and once more if it met a closed connection.
async fn exchange(
    core: &Core,
    ticket: &mut Ticket,
    prepared: &Prepared,
    bound: TokenBound,
    trace: Option<[u8; 24]>,
    keep_text: bool,
) -> Option<(Micros, Reply)> {
    let (shared, clock) = (&core.shared, core.shared.clock);
    let request = &shared.plan.requests[ticket.job.request_type as usize];
    let cancel =
        request.cancel.filter(|_| ticket.current_turn().cancels).map(|cancel| cancel.after);
    let mut first_attempt: Option<(Instant, Box<Reply>)> = None;
    loop {
        let gate_moved = shared.gate_moved.notified();
        // The clock is read under the lock, so that waiting for it is never part of a latency.
        let (now, admission) = shared.act(|machine| {
            let now = Instant::now();
            match first_attempt {
                None => (now, machine.admit(clock.at(now), ticket, bound)),
                Some(_) => (now, machine.admit_resend(clock.at(now), ticket)),
            }
        });
        let look_again = match admission {
            Admission::Never => {
                return first_attempt.map(|(started, reply)| (clock.at(started), *reply));
            }
            Admission::Early(due) if due - clock.at(now) <= LAST_STRETCH => {
                core.alarms.until(due).await;
                continue;
            }
            Admission::Early(due) => due - LAST_STRETCH,
            Admission::Wait => clock.at(now) + LOOK_AGAIN,
            Admission::Send { max_text_events, sampled } => {
                let traceparent = trace.map(|ids| traceparent(ids, sampled));
                let started = first_attempt.as_ref().map_or(now, |(started, _)| *started);
                let fresh_connection = first_attempt.is_some();
                let options = SendOptions {
                    started,
                    traceparent,
                    keep_text,
                    cancel,
                    max_text_events,
                    fresh_connection,
                };
                core.streams.update(|streams| streams + 1);
                let reply = core.client.send(prepared, options).await;
                core.streams.update(|streams| streams - 1);
                if !reply.stale_connection || fresh_connection {
                    return Some((clock.at(started), reply));
                }
                first_attempt = Some((started, Box::new(reply)));
                continue;
            }
        };
        let _ = tokio::time::timeout_at(clock.deadline(look_again), gate_moved).await;
    }
}

fn traceparent(ids: [u8; 24], sampled: bool) -> String {
    let number =
        |bytes: &[u8]| bytes.iter().fold(0_u128, |number, &byte| number << 8 | u128::from(byte));
    format!("00-{:032x}-{:016x}-{:02x}", number(&ids[..16]), number(&ids[16..]), u8::from(sampled))
}
