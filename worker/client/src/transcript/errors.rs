//! What a server's error says, in any API's format.

use common::{ErrorKind, Failure};
use serde_json::Value;

/// Where servers put their words, from the outside in.
const MESSAGE_FIELDS: [&str; 6] = ["error", "message", "detail", "msg", "errors", "title"];

/// Where an error inside a 200 puts its status or its name.
const CODE_FIELDS: [&str; 6] =
    ["code", "status", "status_code", "http_status_code", "type", "error_type"];
const MAX_LISTED_ERRORS: usize = 3;

const QUOTA_CODES: [&str; 7] = [
    "budget_exceeded",
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
];

/// Anthropic's and LiteLLM's, for errors that have no code of their own.
const QUOTA_MESSAGES: [&str; 4] = [
    "Your credit balance is too low",
    "You have reached your specified",
    "Budget has been exceeded",
    "No deployments available - crossed budget",
];

/// A failure of the kind that the status implies, unless the body says better.
pub fn server_failure(status: u16, body: &str) -> Failure {
    refine(kind_of_status(status), &serde_json::from_str(body).unwrap_or_default(), body)
}

fn kind_of_status(status: u16) -> ErrorKind {
    match status {
        300..400 => ErrorKind::Redirect,
        401 | 403 | 407 => ErrorKind::Auth,
        402 => ErrorKind::Quota,
        404 => ErrorKind::NotFound,
        429 => ErrorKind::RateLimited,
        408 => ErrorKind::Timeout,
        400..500 => ErrorKind::BadRequest,
        500.. => ErrorKind::ServerError,
        _ => ErrorKind::Malformed,
    }
}

/// An error inside a 200.
pub fn failure_in_stream(body: &str) -> Failure {
    let json = serde_json::from_str(body).unwrap_or_default();
    let mut failure = refine(stated_kind(&json).unwrap_or(ErrorKind::ErrorInStream), &json, body);
    if failure.message.is_empty() {
        failure.message = "the server sent an error with no message".into();
    }
    failure
}

fn refine(kind: ErrorKind, json: &Value, body: &str) -> Failure {
    let message =
        message_in(json).unwrap_or_else(|| page_title(body).unwrap_or(body.trim()).into());
    let metadata = &json.get("error").unwrap_or(json)["metadata"];
    let kind = match kind {
        // OpenRouter's 402 for the money that open requests hold passes when they end.
        _ if metadata["limit_source"] == "openrouter_in_flight_budget" => ErrorKind::RateLimited,
        // Alibaba's limit per minute has the code of a spent quota.
        _ if is_out_of_quota(json) && !message.contains("#token-limit") => ErrorKind::Quota,
        // Gemini answers 400 to a bad key, and OpenRouter 403 to a flagged prompt.
        ErrorKind::BadRequest if body.contains(r#""API_KEY_INVALID""#) => ErrorKind::Auth,
        ErrorKind::Auth if metadata["flagged_input"].is_string() => ErrorKind::BadRequest,
        kind => kind,
    };
    Failure { kind, message }
}

/// 400 and 500 say nothing here: servers put them on any error that breaks a stream.
fn stated_kind(json: &Value) -> Option<ErrorKind> {
    let kind_of = |field: &&str| {
        let code = json.get(field)?;
        let code = code.as_str().map_or_else(|| code.to_string(), str::to_ascii_lowercase);
        let status = match code.as_str() {
            "authentication_error" => 401,
            "rate_limit_error"
            | "rate_limit_exceeded"
            | "too_many_requests"
            | "resource_exhausted" => 429,
            "overloaded" | "overloaded_error" | "server_is_overloaded" | "unavailable" => 503,
            number => number.parse().ok()?,
        };
        matches!(status, 401..=403 | 429 | 502..=504 | 529).then(|| kind_of_status(status))
    };
    CODE_FIELDS.iter().find_map(kind_of).or_else(|| stated_kind(json.get("error")?))
}

fn message_in(json: &Value) -> Option<String> {
    let message = match json {
        Value::String(text) => text.clone(),
        Value::Array(errors) => {
            let messages = errors.iter().take(MAX_LISTED_ERRORS).filter_map(message_in);
            messages.collect::<Vec<_>>().join("; ")
        }
        Value::Object(fields) => {
            let own = MESSAGE_FIELDS.iter().find_map(|&name| message_in(fields.get(name)?));
            let parts = [location(&json["loc"]), Some(own?), providers_message(&json["metadata"])];
            parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
        }
        _ => return None,
    };
    Some(message).filter(|message| !message.is_empty())
}

/// FastAPI's path to the field that it refused.
fn location(path: &Value) -> Option<String> {
    let step = |step: &Value| step.as_str().map_or_else(|| step.to_string(), String::from);
    let steps: Vec<_> = path.as_array()?.iter().map(step).collect();
    (!steps.is_empty()).then(|| steps.join("."))
}

/// What the provider behind OpenRouter said, which may be JSON in a string.
fn providers_message(metadata: &Value) -> Option<String> {
    let raw = &metadata["raw"];
    let parsed = raw.as_str().and_then(|text| serde_json::from_str(text).ok());
    let message = parsed.as_ref().and_then(message_in).or_else(|| message_in(raw))?;
    let provider = metadata["provider_name"].as_str().map(|name| format!(" ({name})"));
    Some(message + &provider.unwrap_or_default())
}

pub fn page_title(html: &str) -> Option<&str> {
    Some(html.split_once("<title>")?.1.split_once("</title>")?.0)
}

/// Goes by codes where there are any, since Gemini words a limit per minute as an exceeded quota.
fn is_out_of_quota(json: &Value) -> bool {
    let is_sign = |(name, value): (&String, &Value)| match (name.as_str(), value.as_str()) {
        ("code" | "type" | "error_code", Some(code)) => {
            QUOTA_CODES.contains(&code) || code.contains("spend_limit")
        }
        ("quotaId", Some(id)) => id.contains("PerDay"),
        ("message", Some(message)) => QUOTA_MESSAGES.iter().any(|words| message.starts_with(words)),
        _ => is_out_of_quota(value),
    };
    match json {
        Value::Object(fields) => fields.iter().any(is_sign),
        Value::Array(items) => items.iter().any(is_out_of_quota),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_that_means_something_else_at_one_provider_is_read_its_way() {
        let throttled =
            r#"{"error":{"code":"insufficient_quota","message":"See error-code#token-limit"}}"#;
        assert_eq!(server_failure(429, throttled).kind, ErrorKind::RateLimited);
        let bad_key =
            r#"{"error":{"message":"Not valid.","details":[{"reason":"API_KEY_INVALID"}]}}"#;
        assert_eq!(server_failure(400, bad_key).kind, ErrorKind::Auth);
    }

    #[test]
    fn a_status_inside_a_stream_means_what_it_does_outside() {
        for status in [401, 402, 403, 429, 503] {
            let error = format!(r#"{{"error":{{"code":{status},"message":"no"}}}}"#);
            assert_eq!(failure_in_stream(&error), server_failure(status, &error));
        }
    }
}
