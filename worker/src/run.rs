//! A worker's part in one run: its machine, and a thread for each core.

use std::sync::{Arc, Mutex};

use common::Secrets;
use common::plan::Plan;
use prompts::Writer;
use proto::Prepare;
use tokio::sync::{Notify, watch};

use crate::checks::AnswerChecks;
use crate::machine::Machine;
use crate::shared::{Clock, Shared};
use crate::{Settings, engine};

/// Dropping it stops the cores, and whatever they have in flight.
pub struct Run {
    pub id: u64,
    pub shared: Arc<Shared>,
    secrets: watch::Sender<Secrets>,
}

fn secrets_from(message: proto::Secrets) -> Secrets {
    message.values.into_iter().map(|(id, value)| (id, value.into())).collect()
}

impl Run {
    /// The error is a sentence for the coordinator's user.
    pub async fn prepare(
        prepare: Prepare,
        settings: &Settings,
        clock: Clock,
    ) -> Result<Self, String> {
        let plan: Arc<Plan> =
            serde_json::from_str(&prepare.plan_json).map_err(|error| error.to_string())?;
        let checks = plan.requests.iter().map(|request| AnswerChecks::new(&request.checks));
        let checks = checks.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
        let writer = Writer::new(plan.clone(), prepare.run, &prepare.tokenizer)
            .map_err(|error| error.to_string())?;
        let secrets = watch::Sender::new(secrets_from(prepare.secrets.unwrap_or_default()));
        let cores = settings.cores.get();
        let shared = Arc::new(Shared {
            machine: Mutex::new(Machine::new(plan.clone(), settings.region.clone(), cores)),
            plan,
            region: settings.region.clone(),
            clock,
            writer,
            checks,
            secrets: secrets.subscribe(),
            work_arrived: (0..cores).map(|_| Notify::new()).collect(),
            gate_moved: Notify::new(),
            frame_wanted: Notify::new(),
        });
        let starting: Vec<_> =
            (0..cores).map(|core| engine::start_core(shared.clone(), core)).collect();
        for core in starting {
            core.await.map_err(|_| "a core could not start".to_owned())??;
        }
        Ok(Self { id: prepare.run, shared, secrets })
    }

    pub fn set_secrets(&self, message: proto::Secrets) {
        self.secrets.send_replace(secrets_from(message));
    }
}
