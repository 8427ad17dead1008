//! Prices that may be another model's.

use common::Price;
use common::plan::{Endpoint, Plan, RequestType, Target};

use crate::error::quoted_list;

/// Notes on the models that a spend cap counts at the endpoint's token price. That is right for an
/// adapter or a deployment's name, and wrong for a dearer model.
pub fn borrowed_prices(plan: &Plan) -> Vec<String> {
    if plan.max_spend.is_none() {
        return Vec::new();
    }
    let is_by_token = |target: &&Target| matches!(target.price, Some(Price::Tokens(_)));
    let borrows = |request: &&RequestType| {
        let mut targets = plan.endpoints.iter().flat_map(Endpoint::targets).filter(is_by_token);
        request.price.is_none()
            && request.model.as_ref().is_some_and(|own| targets.any(|target| target.model != *own))
    };
    let types = plan.requests.iter().filter(borrows).map(|request| &request.name).collect();
    let regions = plan.endpoints.iter().flat_map(|endpoint| {
        let default = &endpoint.default_target;
        endpoint.regional_targets.iter().filter(move |(_, own)| {
            is_by_token(own) && own.model != default.model && own.price == default.price
        })
    });
    let regions = regions.map(|(name, _)| name).collect();
    let note = |(kind, names): (&str, Vec<&String>)| {
        (!names.is_empty()).then(|| {
            format!(
                "{kind} {}: max_spend counts its own model at the endpoint's price; if that model \
                 costs more, give it a price",
                quoted_list(names)
            )
        })
    };
    [("request type", types), ("region", regions)].into_iter().filter_map(note).collect()
}
