//! The context that the servers list for their models, which recorded sessions must fit in.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use common::plan::Plan;
use common::{EndpointId, RequestTypeId, Secrets};

/// Only the workers may be able to reach a server, and the run goes on without its answer.
const PATIENCE: Duration = Duration::from_secs(3);

pub fn is_wanted(plan: &Plan) -> bool {
    plan.variants().any(lacks_context)
}

/// A cold start asks nothing of a server beforehand, as that could wake it.
fn lacks_context(plan: &Plan) -> bool {
    !plan.cold_start && plan.load.sessions.as_ref().is_some_and(|it| it.max_context.is_none())
}

/// Every endpoint gets the same load, so the smallest context counts. Variants with the same
/// models are asked about once.
pub fn learn(plan: &mut Plan, secrets: &Secrets) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut known = Vec::new();
    plan.change_variants(|plan| {
        if !lacks_context(plan) {
            return;
        }
        let of_types = Vec::from_iter(plan.requests.iter().map(|request| request.model.clone()));
        let models = (plan.endpoints.clone(), of_types);
        let asked = known.iter().find(|(other, _)| *other == models).map(|(_, context)| *context);
        let context = asked.unwrap_or_else(|| runtime.block_on(smallest(plan, secrets)));
        known.push((models, context));
        plan.load.sessions.iter_mut().for_each(|sessions| sessions.listed_context = context);
    });
    Ok(())
}

async fn smallest(plan: &Plan, secrets: &Secrets) -> Option<u32> {
    let client = worker::Client::new(Arc::new(plan.clone()), "", secrets).ok()?;
    let (mut contexts, mut types) = (Vec::new(), Vec::from_iter(RequestTypeId::of(&plan.requests)));
    types.sort_by_key(|&id| &plan.requests[id].model);
    types.dedup_by_key(|id| &plan.requests[*id].model);
    for endpoint in EndpointId::of(&plan.endpoints) {
        for &request_type in &types {
            let asked = client.context_tokens(endpoint, request_type);
            let Ok(context) = tokio::time::timeout(PATIENCE, asked).await else { break };
            contexts.extend(context);
        }
    }
    contexts.into_iter().min()
}
