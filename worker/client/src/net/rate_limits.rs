//! Rate limits, from the headers that providers and gateways state them in.

use common::{QuotaReading, QuotaUnit, RateLimit};
use http::HeaderMap;

/// Reads each pair such as `x-ratelimit-limit-tokens` and `x-ratelimit-remaining-tokens`.
pub fn read(headers: &HeaderMap) -> QuotaReading {
    let mut reading = QuotaReading::default();
    let number = |name: &str| leading_number(headers.get(name)?.to_str().ok()?);
    for (name, value) in headers {
        let Some((prefix, rest)) = name.as_str().split_once("ratelimit-") else { continue };
        if rest == "policy" {
            reading.limits.extend(value.to_str().unwrap_or_default().split(',').filter_map(policy));
        }
        // Azure sends -1 where it has no figure.
        let limit = number(name.as_str()).filter(|&limit| limit > 0);
        let (Some(limit), Some(unit)) =
            (limit.filter(|_| rest.contains("limit")), unit_of(name.as_str()))
        else {
            continue;
        };
        let window_s = window_in(rest)
            .or_else(|| leading_number(value.to_str().ok()?.split_once("w=")?.1)?.try_into().ok());
        reading.limits.push(RateLimit { unit, window_s, limit });
        let remaining =
            number(&format!("{prefix}ratelimit-{}", rest.replace("limit", "remaining")));
        let left = remaining.map(|remaining| (remaining as f64 / limit as f64).min(1.0));
        if let Some(left) =
            left.filter(|&left| reading.tightest.is_none_or(|(_, least)| left < least))
        {
            reading.tightest = Some((unit, left));
        }
    }
    reading.limits.sort_unstable();
    reading.limits.dedup_by_key(|limit| (limit.unit, limit.window_s));
    reading
}

/// Which limit a 429 was for: by its words where they name one, or else by its headers.
pub fn exceeded(message: &str, reading: &QuotaReading) -> Option<QuotaUnit> {
    let message = message.to_ascii_lowercase();
    let has_word = |words: [&str; 2]| {
        message.split([' ', '(', ')', ',', ':', '=', '.']).any(|word| words.contains(&word))
    };
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let of_requests =
        has_word(["rpm", "rpd"]) || has(&["requests per", "type: requests", "call rate"]);
    let of_tokens = has_word(["tpm", "tpd"]) || has(&["tokens per", "type: tokens", "token rate"]);
    // A request is refused while some tokens are left, if it needs more than those.
    let is_used_up =
        |&(unit, left): &(_, f64)| left < if unit == QuotaUnit::Requests { 0.02 } else { 0.25 };
    match (of_requests, of_tokens) {
        (true, false) => Some(QuotaUnit::Requests),
        (false, true) => Some(QuotaUnit::Tokens),
        _ if has(&["parallel", "concurren"]) => None,
        _ => reading.tightest.filter(is_used_up).map(|(unit, _)| unit),
    }
}

/// One item of the IETF's `RateLimit-Policy`, as in `"default";q=300;w=60`.
fn policy(item: &str) -> Option<RateLimit> {
    let parameter = |name| item.split(';').find_map(|part| part.trim().strip_prefix(name));
    let limit = leading_number(parameter("q=").unwrap_or(item))?;
    let window_s = parameter("w=").and_then(|seconds| seconds.parse().ok());
    let counts_requests = parameter("qu=").is_none_or(|unit| unit == "\"requests\"");
    counts_requests.then_some(RateLimit { unit: QuotaUnit::Requests, window_s, limit })
}

fn leading_number(text: &str) -> Option<u64> {
    text.trim_start().split(|char: char| !char.is_ascii_digit()).next()?.parse().ok()
}

/// `None` for a limit on requests at once, which is no rate.
fn unit_of(name: &str) -> Option<QuotaUnit> {
    let has = |word| name.contains(word);
    match () {
        () if has("parallel") || has("concurren") => None,
        // Kong's limits on AI traffic count tokens.
        () if name.starts_with("x-ai-") => Some(QuotaUnit::Tokens),
        () if !has("token") => Some(QuotaUnit::Requests),
        () if has("input") || has("prompt") => Some(QuotaUnit::InputTokens),
        () if has("output") || has("generated") => Some(QuotaUnit::OutputTokens),
        () => Some(QuotaUnit::Tokens),
    }
}

fn window_in(name: &str) -> Option<u32> {
    let windows =
        [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("month", 30 * 86_400)];
    windows.into_iter().find(|(word, _)| name.contains(word)).map(|(_, seconds)| seconds)
}

#[cfg(test)]
mod tests {
    use QuotaUnit::*;

    use super::*;

    fn reading(headers: &[(&'static str, &str)]) -> QuotaReading {
        read(
            &headers
                .iter()
                .map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect(),
        )
    }

    #[test]
    fn each_provider_s_names_are_read() {
        for (name, value, expected) in [
            ("x-ratelimit-limit-requests", "500", Some((Requests, None, 500))),
            ("anthropic-ratelimit-output-tokens-limit", "8000", Some((OutputTokens, None, 8000))),
            ("x-ratelimit-api_key-limit-tokens", "90", Some((Tokens, None, 90))),
            ("x-ratelimit-limit-requests-day", "14400", Some((Requests, Some(86_400), 14_400))),
            ("x-ratelimit-limit", "10, 10;w=1", Some((Requests, Some(1), 10))),
            ("ratelimit-policy", "\"default\";q=300;w=60", Some((Requests, Some(60), 300))),
            ("x-ai-ratelimit-limit-minute-openai", "31500", Some((Tokens, Some(60), 31_500))),
            ("x-ratelimit-limit-tokens", "-1", None),
            ("x-ratelimit-reset-tokens", "6m0s", None),
            ("x-ratelimit-api_key-limit-max_parallel_requests", "4", None),
        ] {
            let found = reading(&[(name, value)]).limits.pop();
            assert_eq!(found.map(|it| (it.unit, it.window_s, it.limit)), expected, "{name}");
        }
    }

    #[test]
    fn a_refusal_is_put_down_to_the_limit_that_it_names_or_that_is_used_up() {
        let with_left = |requests, tokens| {
            reading(&[
                ("x-ratelimit-limit-requests", "100"),
                ("x-ratelimit-remaining-requests", requests),
                ("x-ratelimit-limit-tokens", "1000"),
                ("x-ratelimit-remaining-tokens", tokens),
            ])
        };
        assert_eq!(exceeded("Slow down", &with_left("0", "900")), Some(Requests));
        assert_eq!(exceeded("Slow down", &with_left("80", "120")), Some(Tokens));
        assert_eq!(exceeded("Slow down", &with_left("80", "900")), None);
        assert_eq!(exceeded("Slow down", &with_left("50", "450")), None);
        assert_eq!(exceeded("Limit type: max_parallel_requests", &with_left("80", "120")), None);
        assert_eq!(exceeded("on chat-hightpm", &with_left("0", "900")), Some(Requests));
        assert_eq!(exceeded("on tokens per min (TPM)", &with_left("1", "900")), Some(Tokens));
    }
}
