//! Which plans must set `max_spend`, to an amount or to "unlimited".

use common::Price;
use common::plan::{Plan, Target};
use url::Url;

/// Domains that bill by the token.
const PAID_DOMAINS: &[&str] = &[
    "ai-gateway.vercel.sh",
    "aiplatform.googleapis.com",
    "api.ai21.com",
    "api.anthropic.com",
    "api.cerebras.ai",
    "api.cohere.ai",
    "api.cohere.com",
    "api.deepinfra.com",
    "api.deepseek.com",
    "api.fireworks.ai",
    "api.groq.com",
    "api.moonshot.ai",
    "api.moonshot.cn",
    "api.novita.ai",
    "api.openai.com",
    "api.perplexity.ai",
    "api.replicate.com",
    "api.sambanova.ai",
    "api.together.ai",
    "api.together.xyz",
    "api.voyageai.com",
    "api.x.ai",
    "api.z.ai",
    "cognitive.microsoft.com",
    "cognitiveservices.azure.com",
    "dashscope-intl.aliyuncs.com",
    "dashscope.aliyuncs.com",
    "gateway.ai.cloudflare.com",
    "generativelanguage.googleapis.com",
    "mistral.ai",
    "models.ai.azure.com",
    "openai.azure.com",
    "openai.azure.us",
    "openrouter.ai",
    "rep.googleapis.com",
    "router.huggingface.co",
    "services.ai.azure.com",
];

fn paid_host(target: &Target) -> Option<String> {
    let url = Url::parse(&target.url).ok()?;
    let host = url.host_str()?.trim_end_matches('.');
    // Vertex AI puts its region before a hyphen.
    let is_under = |domain: &&str| {
        host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with(['.', '-']))
    };
    let is_bedrock =
        ["bedrock", "aws-external-anthropic"].iter().any(|name| host.starts_with(name))
            && host.contains("aws");
    (is_bedrock || PAID_DOMAINS.iter().any(is_under)).then(|| host.into())
}

/// Whether requests at this price use up a budget.
pub fn costs_money(price: &Price) -> bool {
    match price {
        Price::Tokens(price) => !price.is_free(),
        Price::PerHour(rate) => rate.0 > 0,
    }
}

/// Why this plan must not start without `max_spend`, with the line to add.
pub fn missing_cap(plan: &Plan) -> Option<String> {
    if plan.max_spend.is_some() || plan.uncapped {
        return None;
    }
    let by_token = |price: &Option<Price>| {
        price.as_ref().is_some_and(|price| price.of_tokens().is_some() && costs_money(price))
    };
    let priced_type = plan.requests.iter().find(|request| by_token(&request.price));
    let of_endpoints = plan.endpoints.iter().find_map(|endpoint| {
        let name = &endpoint.name;
        if endpoint.targets().any(|target| by_token(&target.price)) {
            return Some(format!("endpoint \"{name}\" is priced by the token"));
        }
        endpoint.targets().find_map(paid_host).map(|host| format!("{host} charges for requests"))
    });
    let reason = of_endpoints
        .or(priced_type
            .map(|request| format!("request \"{}\" is priced by the token", request.name)))?;
    let price = match unpriced(plan) {
        Some(_) => {
            "\nA cap also needs the endpoint's price, in US dollars per million tokens: \
             price = { input = ..., output = ... }, or --price-input and --price-output."
        }
        None => "",
    };
    Some(format!(
        "{reason}, so the run needs a spend cap. Pass --max-spend, or add to the profile:\n\n    \
         [budget]\n    max_spend = 5.00    # US dollars, or \"unlimited\"\n{price}"
    ))
}

/// The first endpoint where some request has no price. Regions inherit their endpoint's.
pub fn unpriced(plan: &Plan) -> Option<&str> {
    if plan.requests.iter().all(|request| request.price.is_some()) {
        return None;
    }
    let endpoint = plan.endpoints.iter().find(|endpoint| endpoint.default_target.price.is_none());
    endpoint.map(|endpoint| endpoint.name.as_str())
}
