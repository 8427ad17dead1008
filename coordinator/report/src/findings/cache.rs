//! Findings about cache misses: what they cost, why they happened, and what to try.

use common::cache::Diagnosis;
use common::plan::{Api, Endpoint};
use common::{EndpointId, Metric};

use super::finding::{Findings, Severity};
use crate::figures::{Cache, Group};
use crate::run::{Run, Scope};
use crate::summary::Summary;
use crate::text::{self, about, millis, number, percent, usd};

/// A cause with a smaller share of the loss is not worth a reader's time.
const LEAST_PART: f64 = 0.1;
/// Misses that multiply the prefill by this much change how the latencies are to be read.
const MUCH_MORE_PREFILL: f64 = 1.25;

impl Findings {
    pub(super) fn cache(&mut self, run: &Run, summary: &Summary) {
        for (id, group) in EndpointId::zip(summary.by_endpoint.values()) {
            let (cache, endpoint) = (&group.cache, &run.plan().endpoints[id]);
            let (Some(ideal), Some(diagnosis)) = (cache.ideal_hit_share, &cache.diagnosis) else {
                continue;
            };
            let (lost_to, lost) = (cache.lost_to, cache.lost_to.total());
            if !cache.falls_short() {
                continue;
            }
            let label = run.label(Scope { endpoint: Some(id), ..Scope::default() });
            if !diagnosis.reports_hits {
                self.note("cache_unreported", about(&label, &unreported(endpoint, cache, ideal)));
                continue;
            }
            let prefill = (1.0 - ideal + lost) / (1.0 - ideal);
            let severity =
                if prefill >= MUCH_MORE_PREFILL { Severity::Warning } else { Severity::Note };
            let over_steps = if summary.pools_steps() { "Over all steps, the" } else { "The" };
            let text = format!(
                "{over_steps} cache served {} of the prompt tokens, and could have served {}.{}",
                percent(ideal - lost),
                percent(ideal),
                cost(group)
            );
            self.add(severity, "cache_misses", about(&label, &text));
            for (kind, share, explanation) in [
                ("cache_routing", lost_to.routing, routing(endpoint)),
                ("cache_eviction", lost_to.eviction, eviction(cache)),
                ("cache_expiry", lost_to.expiry, expiry(endpoint, cache)),
                ("cache_unknown", lost_to.unknown, unknown(endpoint, diagnosis)),
            ] {
                if share >= LEAST_PART * lost {
                    let text = format!(
                        "{} of the prompt tokens missed the cache {explanation}",
                        percent(share)
                    );
                    self.add(severity, kind, about(&label, &text));
                }
            }
        }
    }
}

fn cost(group: &Group) -> String {
    let mean = group.latency(Metric::Ttft).mean;
    let time = group.cache.lost_ttft_ms.zip(mean).filter(|&(added, mean)| added >= 0.01 * mean);
    let time = time.map(|(added, mean)| {
        format!("about {} of the mean TTFT of {}", millis(added), millis(mean))
    });
    let money = group.cache.lost_usd.zip(group.cost_usd).filter(|&(lost, _)| lost > 0.0);
    let money = money.map(|(lost, all)| format!("{} of the {} spent", usd(lost), usd(all)));
    match Vec::from_iter(time.into_iter().chain(money)) {
        costs if costs.is_empty() => String::new(),
        costs => format!(" The misses account for {}.", costs.join(", and ")),
    }
}

fn unreported(endpoint: &Endpoint, cache: &Cache, ideal: f64) -> String {
    let saving = cache.lost_usd.filter(|&lost| lost > 0.0);
    let saving = saving.map(|lost| format!(", saving {}", usd(lost))).unwrap_or_default();
    let advice = match endpoint.api {
        Api::Anthropic => {
            "Anthropic's API caches only when asked: add `cache_control = { type = \"ephemeral\" }` \
             to the endpoint's `body`."
        }
        Api::Ollama => "Ollama keeps a cache, but does not report its hits.",
        Api::Gemini | Api::AzureOpenai => "The provider may cache only longer prompts.",
        Api::Custom => "A custom API's hits are not read.",
        _ => {
            "Its cache may work unseen: vLLM reports hits only with \
             --enable-prompt-tokens-details, and SGLang with --enable-cache-report. Hosted APIs \
             cache only prompts of about 1,000 tokens or more."
        }
    };
    format!(
        "A prefix cache could have served {} of the prompt tokens{saving}, but the server reported \
         no cached tokens. {advice}",
        percent(ideal)
    )
}

fn routing(endpoint: &Endpoint) -> String {
    let names_sessions = endpoint.headers.values().any(|value| value.contains("{{session}}"));
    let advice = match names_sessions {
        true => {
            "Each request names its session in a header, so check that the router reads that header."
        }
        false => {
            "Keep each session on one backend: route by prefix, or by a header such as \
             `headers = { X-Session-ID = \"{{session}}\" }`."
        }
    };
    format!("through routing: they went to a backend that had not seen them. {advice}")
}

fn eviction(cache: &Cache) -> String {
    let tokens = cache.capacity_tokens.unwrap_or_default() as f64;
    // The evidence is good for two digits.
    let unit = 10_f64.powf((tokens.max(1.0).log10().floor() - 1.0).max(0.0));
    format!(
        "through eviction: a backend dropped a prefix once it had about {} tokens in use. Give it \
         more KV cache, offload the cache to memory or disk, or run fewer sessions on each backend.",
        number((tokens / unit).round() * unit)
    )
}

fn expiry(endpoint: &Endpoint, cache: &Cache) -> String {
    let [kept, lost] = cache.lifetime_s.unwrap_or_default().map(|seconds| millis(seconds * 1e3));
    let how = match endpoint.api {
        Api::Anthropic => ", as with `ttl = \"1h\"` in `cache_control`",
        Api::OpenaiChat | Api::OpenaiResponses | Api::AzureOpenai => {
            " (at OpenAI, `prompt_cache_retention`)"
        }
        _ => "",
    };
    format!(
        "through expiry: a prefix was gone after about {} of idleness, even under little load. Ask for a \
         longer cache lifetime{how}.",
        text::range(&kept, &lost)
    )
}

fn unknown(endpoint: &Endpoint, diagnosis: &Diagnosis) -> String {
    let why = match &endpoint.backend_header {
        None => {
            "To learn it, set `backend_header` to a response header that names the backend. For a \
             single server, any header that never changes will do."
                .into()
        }
        Some(header) if !diagnosis.names_backends => {
            format!("No reply had the header {header}, which `backend_header` names.")
        }
        Some(header) if diagnosis.backends_share_a_cache => format!(
            "Sessions hit the cache on backends that they had never been to, so the header \
             {header} does not tell one cache from another."
        ),
        Some(_) => "The run does not show whether idle time, load or something else removed them. \
                    A sweep over the load, with pauses of varied length, tells those apart."
            .into(),
    };
    format!("for an unknown reason. {why}")
}
