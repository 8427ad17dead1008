//! What a user is told about the sessions, before any is played.

use common::Micros;
use common::plan::{Plan, Sessions};

use super::writer::Survey;

const LONG_PAUSE: Micros = Micros::from_secs(60);

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn sentences(survey: &Survey, settings: &Sessions, plan: &Plan) -> Vec<String> {
    let (corpus, shape) = (survey.corpus, &plan.load.shape);
    let mut sentences = vec![format!(
        "read as {} with {} and {} input tokens; the largest call and its reply come to {}",
        counted(corpus.sessions, "session"),
        counted(corpus.calls, "call"),
        corpus.input_tokens,
        survey.largest_call,
    )];
    sentences.extend(Sessions { corpus, ..settings.clone() }.describe_too_long());
    if settings.max_idle.is_none() && survey.longest_pause > LONG_PAUSE {
        let [one, all] = [survey.longest_pause, survey.longest_pauses]
            .map(|it| Micros::from_secs(it.whole_secs()));
        sentences.push(format!(
            "pauses are played as recorded: the longest is {one}, and one session's come to {all}; \
             `max_idle` shortens them"
        ));
    }
    let users = shape.slots().filter(|_| shape.is_closed_loop() && !shape.has_length());
    if let Some(users) = users.filter(|&users| u64::from(users) > corpus.sessions) {
        sentences.push(format!(
            "each session plays once, so not all {users} users will have one; under a `duration` \
             they repeat"
        ));
    }
    let can_force = plan.endpoints.iter().any(|it| it.api.capabilities().can_force_length);
    if can_force && plan.requests.iter().any(|request| !request.exact_output) {
        let sentence = "recorded output lengths are only limits; `exact_output = true` makes a \
                        self-hosted server reach them";
        sentences.push(sentence.into());
    }
    sentences
}

pub fn why_none_is_left(survey: &Survey, settings: &Sessions, remarks: &[String]) -> String {
    match settings.context_tokens().filter(|_| survey.corpus.sessions_left_out > 0) {
        Some(context) => format!(
            "no session fits in a context of {context} tokens, and the largest call needs {}; {}",
            survey.largest_call,
            settings.advice_on_context()
        ),
        None => {
            remarks.iter().fold("it has no call to send".into(), |all, it| format!("{all}; {it}"))
        }
    }
}
