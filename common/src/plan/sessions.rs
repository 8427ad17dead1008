//! Recorded sessions as a load's work.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Micros;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sessions {
    /// A file or a folder.
    pub path: PathBuf,
    pub speed: f64,
    /// The longest pause, after `speed`.
    pub max_idle: Option<Micros>,
    /// The most tokens in a prompt and its reply, as the profile states it.
    pub max_context: Option<u32>,
    pub too_long: TooLong,
    /// What a Mooncake row's `input_length` counts, if the profile says.
    pub input_length: Option<InputLength>,
    /// The size of a block, in a format that does not state it.
    pub block_tokens: Option<u32>,
    /// The context that the servers list. The command line sets it before the files are read.
    pub listed_context: Option<u32>,
    /// The command line sets it once the files are read.
    pub corpus: Corpus,
}

impl Default for Sessions {
    fn default() -> Self {
        Self {
            path: PathBuf::new(),
            speed: 1.0,
            max_idle: None,
            max_context: None,
            too_long: TooLong::default(),
            input_length: None,
            block_tokens: None,
            listed_context: None,
            corpus: Corpus::default(),
        }
    }
}

impl Sessions {
    pub fn context_tokens(&self) -> Option<u32> {
        self.max_context.or(self.listed_context)
    }

    /// How long a recorded pause lasts when it is played.
    pub fn played(&self, pause: Micros) -> Micros {
        Micros((pause.0 as f64 / self.speed).round() as u64)
            .min(self.max_idle.unwrap_or(Micros::NEVER))
    }

    /// A sentence on what the context kept from being played, if anything.
    pub fn describe_too_long(&self) -> Option<String> {
        let Corpus { sessions, calls, sessions_left_out, sessions_cut, calls_left_out, .. } =
            self.corpus;
        let context = self.context_tokens().filter(|_| calls_left_out > 0)?;
        let fates = [(sessions_left_out, "left out"), (sessions_cut, "cut short")];
        let fates = fates.into_iter().filter(|(count, _)| *count > 0);
        let fates: Vec<_> = fates.map(|(count, fate)| format!("{count} {fate}")).collect();
        Some(format!(
            "some of the {} recorded sessions outgrow a context of {context} tokens ({}), so \
             {calls_left_out} of their {} calls are not sent and the load is lighter than the \
             recording; {}",
            sessions + sessions_left_out,
            fates.join(", "),
            calls + calls_left_out,
            self.advice_on_context(),
        ))
    }

    pub fn advice_on_context(&self) -> String {
        let source = match self.max_context {
            Some(_) => "that is the profile's `max_context`",
            None => "the server lists that context, and `max_context` overrides it",
        };
        match self.too_long {
            TooLong::LeaveOut => {
                format!("{source}. `too_long = \"cut\"` plays each as far as it fits")
            }
            TooLong::Cut => source.into(),
        }
    }

    /// Without what a run learnt from the files and the servers.
    pub fn as_stated(&self) -> Self {
        Self { listed_context: None, corpus: Corpus::default(), ..self.clone() }
    }
}

/// What becomes of a session that outgrows the context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TooLong {
    #[default]
    LeaveOut,
    /// It ends before its first call that does not fit.
    Cut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputLength {
    /// Only the text that a call adds to the history.
    New,
    Whole,
}

/// What the files hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Corpus {
    /// The sessions that are played, whole or cut, and their calls.
    pub sessions: u64,
    pub calls: u64,
    pub input_tokens: u64,
    /// For being too long for the context.
    pub sessions_left_out: u64,
    pub sessions_cut: u64,
    pub calls_left_out: u64,
    /// The sum of the pauses as they are played, along each session's longest path.
    pub pauses_us: Micros,
}

impl Corpus {
    pub fn mean_calls(&self) -> f64 {
        (self.calls as f64 / self.sessions.max(1) as f64).max(1.0)
    }

    /// From a reply to the next call.
    pub fn mean_pause(&self) -> Micros {
        Micros(self.pauses_us.0 / self.calls.saturating_sub(self.sessions).max(1))
    }
}
