//! What every variant of a grid must have in common. A part of a plan is fixed unless it is named
//! here as free, so a new one cannot vary by oversight.

use std::mem::discriminant;

use common::plan::{Endpoint, Load, Plan, Shape, Target, Timeouts};
use common::{Price, SecretPlace};

fn of_target(target: &Target) -> Target {
    use SecretPlace::{ClientCertificate, ClientKey, ProxyAuth};
    let mut credentials = target.credentials.clone();
    credentials.retain(|it| matches!(it.place, ProxyAuth | ClientCertificate | ClientKey));
    Target {
        model: String::new(),
        credentials,
        slos: Vec::new(),
        headers: Default::default(),
        price: None,
        type_prices: Default::default(),
        ..target.clone()
    }
}

fn of_endpoint(endpoint: &Endpoint) -> Endpoint {
    let regions = endpoint.regional_targets.iter();
    Endpoint {
        custom: None,
        default_target: of_target(&endpoint.default_target),
        regional_targets: regions.map(|(name, target)| (name.clone(), of_target(target))).collect(),
        headers: Default::default(),
        body: Default::default(),
        limit_field: None,
        ..endpoint.clone()
    }
}

fn of_load(load: &Load) -> Load {
    let timeouts = Timeouts { connect: load.timeouts.connect, ..Timeouts::default() };
    Load {
        shape: Shape::default(),
        auto_length: false,
        timeouts,
        retries: 0,
        sessions: None,
        midway: false,
        ..load.clone()
    }
}

fn of_run(plan: &Plan) -> Plan {
    Plan {
        seed: 0,
        endpoints: Vec::new(),
        load: Load::default(),
        requests: Vec::new(),
        totals_slo: Default::default(),
        baseline: false,
        reference_baseline: false,
        stop_rules: Default::default(),
        cache: Default::default(),
        ..plan.clone()
    }
}

fn hourly_prices(plan: &Plan) -> Vec<Option<Price>> {
    let prices = plan.endpoints.iter().flat_map(Endpoint::targets).map(|it| it.price.clone());
    prices.map(|price| price.filter(|price| matches!(price, Price::PerHour(_)))).collect()
}

/// Why two plans cannot be steps of one run.
pub fn conflict(first: &Plan, other: &Plan) -> Option<&'static str> {
    fn differ<T: PartialEq>(plans: [&Plan; 2], part: impl Fn(&Plan) -> T) -> bool {
        part(plans[0]) != part(plans[1])
    }
    let both = [first, other];
    let reasons = [
        (
            differ(both, |it| Vec::from_iter(it.endpoints.iter().map(of_endpoint))),
            "every step uses the same servers and connections. To compare servers, give the \
             profile an [[endpoint]] for each",
        ),
        (
            differ(both, hourly_prices),
            "an hourly price is paid for the whole run. To compare deployments, give the profile \
             an [[endpoint]] for each",
        ),
        (
            differ(both, |it| Vec::from_iter(it.requests.iter().map(|it| it.name.clone()))),
            "every step has the same types of request",
        ),
        (
            differ(both, |it| (discriminant(&it.load.shape.pacing), it.load.shape.level())),
            "the load is an axis of its own: use --rates or --concurrencies",
        ),
        (
            differ(both, |it| of_load(&it.load)),
            "the workers' connections and each region's share are set once, when the run starts",
        ),
        (differ(both, of_run), "it is a setting of the whole run"),
    ];
    reasons.into_iter().find(|&(differs, _)| differs).map(|(_, reason)| reason)
}
