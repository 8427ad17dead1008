//! A worker's part in one run: its machine, and a thread for each core.

use std::sync::{Arc, Mutex};

use common::plan::Plan;
use common::{RunId, Secrets};
use prompts::Writer;
use proto::Prepare;
use tokio::sync::{Notify, watch};

use crate::checks::AnswerChecks;
use crate::engine::{self, CoreError};
use crate::machine::Machine;
use crate::settings::Settings;
use crate::shared::{Clock, Shared, Variant};

/// Why this worker cannot take part. The coordinator shows it to its user.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Regex(#[from] regex::Error),
    #[error("cannot load the run's tokenizer: {0}")]
    Tokenizer(#[from] prompts::TokenizerError),
    #[error(transparent)]
    Core(#[from] CoreError),
    #[error("a core's thread could not start")]
    NoThread,
}

/// Dropping it stops the cores, and whatever they have in flight.
pub struct Run {
    pub id: RunId,
    pub shared: Arc<Shared>,
    /// What the run's user should know about this worker.
    pub notices: Vec<String>,
    secrets: watch::Sender<Secrets>,
}

fn secrets_from(message: proto::Secrets) -> Secrets {
    message.values.into_iter().map(|(id, value)| (id, value.into())).collect()
}

impl Run {
    pub async fn prepare(
        prepare: Prepare,
        settings: &Settings,
        clock: Clock,
    ) -> Result<Self, SetupError> {
        let plan: Arc<Plan> = serde_json::from_str(&prepare.plan_json)?;
        let writer = Writer::new(plan.clone(), RunId(prepare.run), &prepare.tokenizer)?;
        let variant = |plan: &Arc<Plan>| {
            let checks = plan.requests.iter().map(|request| AnswerChecks::new(&request.checks));
            let checks = checks.collect::<Result<_, _>>()?;
            Ok(Variant { plan: plan.clone(), writer: writer.with_plan(plan.clone()), checks })
        };
        let variants = plan.shared_variants().map(variant).collect::<Result<_, SetupError>>()?;
        let secrets = watch::Sender::new(secrets_from(prepare.secrets.unwrap_or_default()));
        let cores = settings.cores.get();
        let shared = Arc::new(Shared {
            run: RunId(prepare.run),
            machine: Mutex::new(Machine::new(plan, &settings.region, cores)),
            region: settings.region.clone(),
            clock,
            variants,
            secrets: secrets.subscribe(),
            work_arrived: (0..cores).map(|_| Notify::new()).collect(),
            may_admit: Notify::new(),
            frame_wanted: Notify::new(),
        });
        let starting: Vec<_> =
            (0..cores).map(|core| engine::start_core(shared.clone(), core)).collect();
        let mut notices = Vec::new();
        for core in starting {
            notices = core.await.map_err(|_| SetupError::NoThread)??;
        }
        Ok(Self { id: RunId(prepare.run), shared, notices, secrets })
    }

    pub fn set_secrets(&self, message: proto::Secrets) {
        self.secrets.send_replace(secrets_from(message));
    }
}
