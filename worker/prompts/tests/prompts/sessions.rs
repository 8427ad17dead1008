//! The prompts of a job's later turns.

use std::sync::Arc;

use common::plan::{Plan, RequestType};
use common::{Prompt, Reply, Role, RunId, ToolCall};
use proto::conversation::{Entry, entry};
use proto::turn::Input;
use proto::{Blocks, Conversation, Job, Link, Turn};
use tokenstorm_prompts::{History, PromptId, Writer};

struct Session {
    writer: Writer,
    job: Job,
    history: History,
}

impl Session {
    fn new(job: Job) -> Self {
        job.check().unwrap();
        let plan = Plan { requests: vec![RequestType::default()], ..Plan::default() };
        let writer = Writer::new(Arc::new(plan), RunId(1), &[]).unwrap();
        Self { writer, history: History::of(&job), job }
    }

    fn of(turns: impl IntoIterator<Item = Turn>) -> Self {
        Self::new(Job { turns: turns.into_iter().collect(), ..Job::default() })
    }

    fn prompt(&self, turn: u32) -> Prompt {
        let id = PromptId { index: self.job.index, turn, ..PromptId::default() };
        self.writer.write(id, &self.job, 1.0, &self.history)
    }

    /// The second prompt, after this reply to the first.
    fn after(&self, reply: &Reply) -> Prompt {
        self.prompt(0);
        assert!(self.history.needs_reply(&self.job, 0));
        self.history.add_reply(&self.job, 0, reply);
        self.prompt(1)
    }
}

fn turn(input: Input) -> Turn {
    Turn { input: Some(input), output_tokens: 7, ..Turn::default() }
}

fn text(text: &str) -> Turn {
    turn(Input::Text(text.into()))
}

/// Each message's role and number of words.
fn outline(prompt: &Prompt) -> Vec<(Role, usize)> {
    let words = |it: &Arc<common::Message>| (it.role, it.text.to_str().split_whitespace().count());
    prompt.messages().iter().map(words).collect()
}

fn words(prompt: &Prompt) -> Vec<String> {
    let texts = prompt.messages().iter().map(|message| message.text.to_str());
    texts.flat_map(|it| Vec::from_iter(it.split_whitespace().map(String::from))).collect()
}

fn shared_words(one: &Prompt, other: &Prompt) -> usize {
    words(one).iter().zip(words(other)).take_while(|(one, other)| *one == other).count()
}

fn calling(ids: &[&str]) -> Reply {
    let call = |id: &&str| ToolCall::new(id, "read", "{}".into()).0;
    Reply { tool_calls: ids.iter().map(call).collect(), ..Reply::default() }
}

/// Each call with its ids, its tokens and the call that it continues. Blocks have 20 tokens.
fn recorded(calls: &[(&[u64], u32, Option<usize>)], scope: Option<u64>) -> Vec<Turn> {
    let of_call = |&(ids, tokens, continues): &(&[u64], u32, Option<usize>)| {
        let blocks = Blocks::new(20, tokens, ids, continues.map(|it| (calls[it].0, calls[it].1)));
        let blocks = Blocks { system_tokens: 20, reply_tokens: 5, scope, ..blocks };
        let link = Link { continues: continues.map(|it| it as u32), ..Link::default() };
        Turn { link: Some(link), ..turn(Input::Blocks(blocks)) }
    };
    calls.iter().map(of_call).collect()
}

#[test]
fn a_recorded_prompt_keeps_the_very_messages_of_the_one_that_it_extends() {
    use Role::*;
    let calls: [(&[u64], _, _); 4] = [
        (&[1, 2, 3], 67, None),
        (&[1, 2, 3, 4, 5], 100, Some(0)),
        (&[1, 2, 9], 60, Some(1)),
        (&[1, 2, 3, 4, 5], 100, Some(1)),
    ];
    let session = Session::of(recorded(&calls, None));
    let [first, longer, compacted, again] = [0, 1, 2, 3].map(|turn| session.prompt(turn));
    assert_eq!(outline(&first), [(System, 20), (User, 47)]);
    assert_eq!(outline(&longer), [(System, 20), (User, 47), (Assistant, 5), (User, 28)]);
    assert!(Arc::ptr_eq(&first.messages()[1], &longer.messages()[1]));
    assert_eq!(outline(&compacted), [(System, 20), (User, 40)]);
    assert_eq!(shared_words(&compacted, &longer), 40);
    assert_eq!(again, longer);
}

#[test]
fn ids_are_shared_between_jobs_only_within_a_scope() {
    let prompt = |index, ids: &[u64], scope| {
        let turns = recorded(&[(ids, 60, None)], scope);
        Session::new(Job { index, turns, ..Job::default() }).prompt(0)
    };
    let shared =
        |one, other| shared_words(&prompt(0, &[1, 2, 3], one), &prompt(1, &[1, 2, 4], other));
    assert_eq!(shared(Some(0), Some(0)), 40);
    assert!(shared(Some(0), Some(1)) < 3 && shared(None, None) < 3);
}

#[test]
fn a_result_is_divided_among_the_calls_or_else_comes_from_the_user() {
    use Role::*;
    let after = |reply| Session::of([text("go"), turn(Input::ToolResultTokens(41))]).after(&reply);
    let parallel = after(calling(&["a", ""]));
    assert_eq!(outline(&parallel)[1..], [(Assistant, 0), (Tool, 21), (Tool, 20)]);
    let ids = |place: usize| parallel.messages()[place].tool_calls.iter().map(|it| it.id.to_str());
    assert_eq!(Vec::from_iter(ids(1)), ["a", "c00000001"]);
    assert!(ids(2).chain(ids(3)).eq(ids(1)));

    let answered = after(Reply { answer: "No need".into(), ..Reply::default() });
    assert_eq!(outline(&answered)[1..], [(Assistant, 2), (User, 41)]);
}

#[test]
fn no_reply_leaves_an_empty_message_or_an_open_call() {
    use Role::*;
    let after = |reply| outline(&Session::of([text("go"), text("and then?")]).after(&reply));
    assert_eq!(after(calling(&["a"]))[1..], [(Assistant, 0), (Tool, 1), (User, 2)]);
    let thought =
        Reply { answer: "\n".into(), other_text: "let me see".into(), ..Reply::default() };
    assert_eq!(after(thought)[1..], [(Assistant, 3), (User, 2)]);
    assert_eq!(after(Reply::default())[1..], [(Assistant, 1), (User, 2)]);
}

#[test]
fn recorded_results_answer_a_live_reply_in_order() {
    let result = |text: &str| Entry {
        role: entry::Role::Tool.into(),
        text: text.into(),
        tool_call_id: "recorded".into(),
        ..Entry::default()
    };
    let entries = vec![result("one"), result("two words")];
    let session = Session::of([text("go"), turn(Input::Conversation(Conversation { entries }))]);
    let prompt = session.after(&calling(&["live"]));
    assert_eq!(outline(&prompt)[2..], [(Role::Tool, 1), (Role::User, 2)]);
    assert_eq!(prompt.messages()[2].answered().unwrap().id.to_str(), "live");
}

#[test]
fn a_session_that_starts_midway_goes_on_from_the_prompt_that_primed_it() {
    let results = (0..3).map(|_| turn(Input::ToolResultTokens(10)));
    let mut job =
        Job { turns: [text("go")].into_iter().chain(results).collect(), ..Job::default() };
    job.start_midway(3);
    let session = Session::new(job);
    let (priming, next) = (session.prompt(2), session.prompt(3));
    assert_eq!(Vec::from_iter(outline(&next).iter().map(|it| it.1)), [2, 7, 10, 7, 10, 7, 10]);
    assert_eq!(priming.messages(), &next.messages()[..5]);
}

#[test]
fn a_fork_has_its_parent_s_history_and_a_sub_agent_has_none() {
    let linked =
        |continues| Link { after: vec![0], continues, with_reply: true, ..Link::default() };
    let child = |continues| Turn { link: Some(linked(continues)), ..text("child") };
    let session = Session::of([text("parent"), child(Some(0)), child(Some(0)), child(None)]);
    let fork = session.after(&Reply { answer: "yes".into(), ..Reply::default() });
    assert_eq!(words(&fork)[1..], ["parent", "yes", "child"]);
    assert_eq!(session.prompt(2), fork);
    assert_eq!(words(&session.prompt(3)), [&*words(&fork)[0], "child"]);
}

#[test]
fn the_tag_goes_after_the_text_that_jobs_share() {
    let prompt = |index| {
        let turns = vec![Turn { shared_bytes: 9, ..text("Be brief Why?") }];
        Session::new(Job { index, turns, ..Job::default() }).prompt(0)
    };
    assert_eq!((words(&prompt(0)).len(), shared_words(&prompt(0), &prompt(1))), (5, 3));
}
