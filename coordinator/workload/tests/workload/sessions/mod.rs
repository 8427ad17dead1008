//! Recorded sessions: each format as a tree of calls, and how the trees are scheduled.

mod aiperf;
mod playing;
mod rows;
mod spans;
mod weka;

use common::plan::{Plan, RequestType, Sessions};
use proto::turn::Input;
use proto::{Blocks, Job, Turn};
use serde_json::{Value, json};

use crate::{assert_says, jobs, open, plan, refusal, saved};

struct Recording {
    plan: Plan,
    folder: tempfile::TempDir,
}

impl Recording {
    fn of(rows: &[Value]) -> Self {
        Self::of_text(&rows.iter().map(|row| format!("{row}\n")).collect::<String>())
    }

    fn of_text(text: &str) -> Self {
        let ((folder, path), mut plan) =
            (saved("s.jsonl", text), plan(vec![RequestType::default()]));
        plan.load.sessions = Some(Sessions { path, ..Sessions::default() });
        Self { plan, folder }
    }

    fn with(mut self, change: impl FnOnce(&mut Sessions)) -> Self {
        change(self.plan.load.sessions.as_mut().unwrap());
        self
    }

    /// Adds a file, and plays the whole folder.
    fn and(self, name: &str, text: &str) -> Self {
        let folder = self.folder.path().to_owned();
        std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.join(name), text).unwrap();
        self.with(|sessions| sessions.path = folder)
    }

    fn jobs(&self) -> Vec<Job> {
        jobs(&self.plan, 1000)
    }

    #[track_caller]
    fn only(&self) -> Job {
        let [job] = self.jobs().try_into().expect("one session");
        job
    }

    #[track_caller]
    fn notes(&self, part: &str) -> &Self {
        assert_says(&open(&self.plan).notes().join("\n"), part);
        self
    }

    #[track_caller]
    fn is_refused(&self, part: &str) {
        assert_says(&refusal(&self.plan), part);
    }
}

/// For each call, those that it waits for.
fn waits(job: &Job) -> Value {
    (0..job.turns.len()).map(|turn| json!(Vec::from_iter(job.after(turn)))).collect()
}

/// For each call, the one whose prompt it begins with.
fn continued(job: &Job) -> Value {
    (0..job.turns.len()).map(|turn| json!(job.continued(turn))).collect()
}

fn live_replies(job: &Job) -> Vec<bool> {
    (0..job.turns.len()).map(|turn| job.has_live_reply(turn)).collect()
}

fn each<T>(job: &Job, read: impl Fn(&Turn) -> T) -> Vec<T> {
    job.turns.iter().map(read).collect()
}

fn pauses_ms(job: &Job) -> Vec<u64> {
    each(job, |turn| turn.think_us / 1000)
}

fn blocks(turn: &Turn) -> &Blocks {
    match &turn.input {
        Some(Input::Blocks(blocks)) => blocks,
        other => panic!("{other:?} has no blocks"),
    }
}

/// The texts that a call adds, joined by bars.
fn said(turn: &Turn) -> String {
    match &turn.input {
        Some(Input::Text(text)) => text.clone(),
        Some(Input::Conversation(it)) => {
            Vec::from_iter(it.entries.iter().map(|entry| &*entry.text)).join("|")
        }
        other => panic!("{other:?} has no messages"),
    }
}

/// A Weka request of whole ten-token blocks, which takes two seconds.
fn request(t: f64, ids: impl IntoIterator<Item = u64>) -> Value {
    let ids = Vec::from_iter(ids);
    json!({"t": t, "type": "s", "in": ids.len() * 10, "out": 7, "hash_ids": ids, "api_time": 2})
}

fn weka(id: &str, requests: impl IntoIterator<Item = Value>) -> Value {
    json!({"id": id, "block_size": 10, "hash_id_scope": "local", "requests": Vec::from_iter(requests)})
}

/// A session whose prompt grows by a block every five seconds.
fn growing(id: &str, calls: u64) -> Value {
    weka(id, (0..calls).map(|call| request(call as f64 * 5.0, 0..call + 10)))
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}
