//! What a run is, and what has happened in it. Journals store these as JSON, so a new field
//! needs a serde default. Every instant is in run time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::id::indexed_by;
use crate::plan::{LimitField, Plan};
use crate::{
    ASSUMED_ADDED_TOKENS, Cell, EndpointId, Lane, MemberId, Micros, Money, RequestTypeId, RunId,
    Skip, SkipRule, Span, StatedQuota, Step, StepClock, StepId, VariantId,
};

/// Fixed when the run is created.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunSpec {
    pub id: RunId,
    /// Run time 0, since the Unix epoch.
    pub started: Micros,
    pub version: String,
    pub plan: Plan,
    pub study: Option<Study>,
    /// Where remote workers join; `None` for a run on local workers.
    pub listen: Option<String>,
    /// The workers to wait for, each with its region if one was named.
    pub expected_workers: Vec<(Option<String>, u32)>,
    pub profile_path: Option<PathBuf>,
    /// The SHA-256 of each input file, or folder of recorded sessions, in hex.
    pub file_digests: BTreeMap<PathBuf, String>,
    /// For each secret's id, a salted checksum that shows whether its value has changed.
    pub secret_checksums: BTreeMap<String, u16>,
    /// The origin that each OpenTelemetry signal was sent to.
    pub collectors: BTreeMap<String, String>,
}

impl RunSpec {
    pub fn name(&self) -> String {
        self.id.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Study {
    Sweep {
        axis: Axis,
        levels: Vec<f64>,
        #[serde(default)]
        skip: SkipRule,
    },
    /// `precision` is the bracket's width as a fraction of its lower end.
    Search { axis: Axis, precision: f64, max_steps: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Axis {
    Rate,
    Concurrency,
    InputTokens,
    /// A grid of a trace or of stages: each variant has one step, whose level is 1.
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunLog {
    /// The run time of the latest commit.
    pub now: Micros,
    /// Fixed when the first step starts.
    pub regions: Vec<String>,
    /// The plan's cap, unless it has been raised since.
    pub cap: Option<Money>,
    pub calibrations: Vec<Calibration>,
    /// In order of variant, lane and type.
    pub added_tokens: Vec<AddedTokens>,
    /// Likewise.
    pub quotas: Vec<StatedQuota>,
    pub steps: Vec<StepLog>,
    pub skips: Vec<Skip>,
    /// Times without the full load, through a fault of our own.
    pub outages: Vec<Span>,
    /// What hourly prices have cost so far.
    pub time_cost: Money,
    /// Set as soon as the run is to end; it may still be draining.
    pub stop: Option<Stop>,
    /// The system ended it, not the user, so a supervisor's restart resumes it.
    pub suspended: bool,
    pub ended: bool,
}

impl RunLog {
    /// Whether a later step offered the same endpoints the same load.
    pub fn is_superseded(&self, step: &Step) -> bool {
        let mut later = self.steps.iter().skip(step.id.index() + 1);
        later.any(|StepLog { step: it, .. }| {
            (it.variant, &it.purpose, &it.lanes) == (step.variant, &step.purpose, &step.lanes)
        })
    }

    pub fn steps_of(&self, variant: VariantId) -> impl DoubleEndedIterator<Item = &StepLog> {
        self.steps.iter().filter(move |logged| logged.step.variant == variant)
    }

    /// Why a variant gets no load at `level` on an endpoint, or with `None`, none at all.
    pub fn skip_of(
        &self,
        variant: VariantId,
        endpoint: EndpointId,
        level: Option<f64>,
    ) -> Option<&Skip> {
        let mut own =
            self.skips.iter().filter(|it| (it.variant, it.endpoint) == (variant, endpoint));
        own.find(|skip| skip.from <= level)
    }

    pub fn next_step_id(&self) -> StepId {
        StepId::from_index(self.steps.len())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepLog {
    pub step: Step,
    pub clock: StepClock,
    /// How far each copy of the schedule has been assigned to workers.
    #[serde(rename = "feeds")]
    pub progress: Vec<DispatchProgress>,
    /// When its last request had ended.
    pub ended: Option<Micros>,
    /// Only in journals of format 1, which lack the series that it was drawn from: a search's
    /// finding for this step.
    #[serde(default)]
    pub trial: Option<Trial>,
}

indexed_by!(StepId => StepLog);

impl StepLog {
    /// How much of its schedule after the warm-up had run by `now`.
    pub fn measured_time(&self, now: Micros) -> Micros {
        let shape = &self.step.shape;
        self.clock.offset(now).min(shape.duration()) - shape.warm_up().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DispatchProgress {
    pub next_index: u64,
    /// Requests that count toward the shape's `requests`.
    pub counted: u64,
    /// Earlier jobs that came back unsent when the run stopped. A resumed run sends them first.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unsent: BTreeSet<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    pub passed: bool,
    /// What failed, in words.
    pub reason: String,
}

/// What the probe learned about one lane.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    #[serde(default)]
    pub variant: VariantId,
    pub lane: Lane,
    /// The tokens that the server counted in the short probe besides its text, such as a template.
    pub overhead_tokens: u32,
    /// The server's tokens for each word of a synthetic prompt, if the probe could measure that.
    pub tokens_per_word: Option<f64>,
    /// The most text events that a token may take, where the server splits tokens.
    #[serde(default)]
    pub events_per_token: Option<u32>,
    /// The field that the probe moved to, if the usual one failed.
    pub limit_field: Option<LimitField>,
}

impl Calibration {
    /// Before any probe.
    pub fn assumed(variant: VariantId, lane: Lane) -> Self {
        let overhead_tokens = ASSUMED_ADDED_TOKENS;
        Self {
            variant,
            lane,
            overhead_tokens,
            tokens_per_word: None,
            events_per_token: None,
            limit_field: None,
        }
    }
}

/// The most tokens that a server has been seen to add to a prompt of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddedTokens {
    #[serde(default)]
    pub variant: VariantId,
    pub lane: Lane,
    pub request_type: RequestTypeId,
    pub tokens: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub reason: StopReason,
    /// A sentence for the user; empty where the reason says it all.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StopReason {
    Completed,
    /// For a load with no length of its own, this is its proper end.
    SpendCap,
    /// One user alone misses an SLO.
    Baseline,
    /// A signal, or the `stop` command.
    Interrupted,
    /// The endpoint does not answer as it must.
    Probe,
    /// A server billed past the worst case.
    Overrun,
    /// A reply was billed in a way that the price does not cover, or the price is about to change.
    Price,
    ErrorRate,
    SloMissed,
    Quota,
    KeyRejected,
    NoWorkers,
    /// A trace or dataset could not be read further, or a worker could not prepare.
    Setup,
}

/// One life of one worker process. A restart is a new member under the same name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberLog {
    pub id: MemberId,
    pub incarnation: u64,
    pub name: String,
    pub region: String,
    pub cores: u32,
    pub presence: Presence,
    /// Its frames up to this sequence number are in the journal.
    #[serde(rename = "frame_mark")]
    pub acked_frame: u64,
    /// The sequence number of its latest lease.
    #[serde(rename = "lease_mark")]
    pub last_lease: u64,
    /// By then its latest lease has surely run out.
    pub lease_end: Micros,
    pub account: Account,
    /// Requests that it held, queued or in flight, at its latest frame.
    #[serde(rename = "holding")]
    pub pending: Vec<(Cell, u64)>,
    /// Requests assigned to it since, by the sequence number of the lease that carried them.
    pub unconfirmed: Vec<(u64, Cell, u64)>,
    /// For a local worker, which jobs those were. A crash may keep their lease from ever leaving.
    pub unconfirmed_jobs: Vec<AssignedJobs>,
    pub health: Health,
}

/// The jobs numbered `first`, `first + stride` and so on, up to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedJobs {
    pub lease: u64,
    pub endpoint: EndpointId,
    pub first: u64,
    pub stride: u64,
    pub last: u64,
}

impl AssignedJobs {
    pub fn indexes(self) -> impl Iterator<Item = u64> {
        (self.first..=self.last).step_by(self.stride.max(1) as usize)
    }
}

impl MemberLog {
    /// The requests assigned to it that have no outcome yet.
    pub fn open_requests(&self) -> impl Iterator<Item = (Cell, u64)> + '_ {
        self.pending
            .iter()
            .copied()
            .chain(self.unconfirmed.iter().map(|&(_, cell, count)| (cell, count)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Presence {
    #[default]
    Live,
    /// Asked to stop, and draining.
    Leaving,
    Left,
    Lost,
}

/// A member's money, as running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub granted: Money,
    pub returned: Money,
    pub spent: Money,
}

impl Account {
    /// The most that the member can have spent.
    pub fn committed(&self) -> Money {
        (self.granted - self.returned).max(self.spent)
    }

    /// What it may have spent without telling us yet.
    pub fn unreported(&self) -> Money {
        self.committed() - self.spent
    }
}

/// How a worker itself fared. Totals add up, and peaks keep the highest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// The time watched while it had load.
    pub watched: Micros,
    pub cpu: Micros,
    /// The part of `watched` in which a core was over 90% busy.
    pub saturated: Micros,
    /// The most cores in use over a second.
    pub peak_cores: f64,
    // How late its event loops woke for a timer.
    pub loop_delay_samples: u64,
    pub loop_delay_total: Micros,
    pub loop_delay_peak: Micros,
    pub open_files_peak: u64,
    pub open_files_limit: u64,
    /// The machine's TCP sockets, closing ones included.
    pub local_ports_peak: u64,
    pub local_ports_limit: u64,
}

impl Health {
    pub fn merge(&mut self, other: &Self) {
        self.watched += other.watched;
        self.cpu += other.cpu;
        self.saturated += other.saturated;
        self.peak_cores = self.peak_cores.max(other.peak_cores);
        self.loop_delay_samples = self.loop_delay_samples.saturating_add(other.loop_delay_samples);
        self.loop_delay_total += other.loop_delay_total;
        self.loop_delay_peak = self.loop_delay_peak.max(other.loop_delay_peak);
        self.open_files_peak = self.open_files_peak.max(other.open_files_peak);
        self.open_files_limit = self.open_files_limit.max(other.open_files_limit);
        self.local_ports_peak = self.local_ports_peak.max(other.local_ports_peak);
        self.local_ports_limit = self.local_ports_limit.max(other.local_ports_limit);
    }
}

/// Something to show on the timeline, such as a lost worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub at: Micros,
    pub text: String,
}
