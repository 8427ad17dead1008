//! The checks on prices that a profile alone cannot make.

use std::time::SystemTime;

use common::plan::{JsonObject, Plan, merge};
use common::{Asked, Micros, PriceError, RequestTypeId};
use jiff::Timestamp;

use crate::Error;

/// Refuses a load that would run into a scheduled change of price.
pub fn check_dates(plan: &Plan) -> Result<(), Error> {
    let Some(changes_at) = plan.price_changes_at() else { return Ok(()) };
    let now = Micros::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let duration = Some(plan.load.shape.duration()).filter(|time| *time < Micros::NEVER);
    if now + duration.unwrap_or_default() + plan.load.timeouts.total < changes_at {
        return Ok(());
    }
    Err(Error::PriceChanges(Timestamp::from_microsecond(changes_at.0 as i64).unwrap_or_default()))
}

/// Refuses a dataset's whole body if it asks for something that this type's price does not cover,
/// in any variant that sends the same dataset.
pub fn check_body(plan: &Plan, id: RequestTypeId, row: &JsonObject) -> Result<(), PriceError> {
    if Asked::in_body(row).items().next().is_none() {
        return Ok(());
    }
    let input = &plan.requests[id].input;
    let readers = plan.variants().filter(|variant| variant.requests[id].input == *input);
    for (plan, endpoint) in readers.flat_map(|plan| plan.endpoints.iter().map(move |it| (plan, it)))
    {
        let mut body = row.clone();
        for patch in [&endpoint.body, &plan.requests[id].body] {
            merge(&mut body, patch, |_| false);
        }
        let asked = Asked::in_body(&body);
        for price in endpoint.targets().filter_map(|target| plan.price_at(target, id)?.of_tokens())
        {
            asked.items().try_for_each(|item| price.check(item))?;
        }
    }
    Ok(())
}
