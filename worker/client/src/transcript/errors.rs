//! What a server's error says, in any API's format.

use common::{ErrorKind, Failure};
use serde_json::Value;

/// Where servers put their words, from the outside in.
const MESSAGE_FIELDS: [&str; 6] = ["error", "message", "detail", "msg", "errors", "title"];

const QUOTA_CODES: [&str; 6] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
];

/// A failure of this kind, unless the error says that the account's quota is gone.
pub fn server_failure(kind: ErrorKind, body: &str) -> Failure {
    let json = serde_json::from_str::<Value>(body).unwrap_or_default();
    let message = message_in(&json).or_else(|| page_title(body)).unwrap_or(body.trim());
    let kind = match kind {
        // Alibaba's limit per minute has the code of a spent quota.
        _ if is_out_of_quota(&json) && !message.contains("#token-limit") => ErrorKind::Quota,
        // Gemini answers 400 to a bad key.
        ErrorKind::BadRequest if body.contains(r#""API_KEY_INVALID""#) => ErrorKind::Auth,
        kind => kind,
    };
    Failure { kind, message: message.into() }
}

fn message_in(json: &Value) -> Option<&str> {
    match json {
        Value::String(text) if !text.is_empty() => Some(text),
        Value::Array(errors) => message_in(errors.first()?),
        Value::Object(fields) => {
            MESSAGE_FIELDS.iter().find_map(|&name| message_in(fields.get(name)?))
        }
        _ => None,
    }
}

pub fn page_title(html: &str) -> Option<&str> {
    Some(html.split_once("<title>")?.1.split_once("</title>")?.0)
}

/// Goes by codes, since Gemini also words a limit per minute as an exceeded quota. Anthropic's 400
/// has no code, so there the words decide.
fn is_out_of_quota(json: &Value) -> bool {
    let is_sign = |(name, value): (&String, &Value)| match (name.as_str(), value.as_str()) {
        ("code" | "type" | "error_code", Some(code)) => {
            QUOTA_CODES.contains(&code) || code.contains("spend_limit")
        }
        ("quotaId", Some(id)) => id.contains("PerDay"),
        ("message", Some(message)) => {
            message.starts_with("Your credit balance is too low")
                || message.starts_with("You have reached your specified")
        }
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
        assert_eq!(server_failure(ErrorKind::RateLimited, throttled).kind, ErrorKind::RateLimited);
        let bad_key =
            r#"{"error":{"message":"Not valid.","details":[{"reason":"API_KEY_INVALID"}]}}"#;
        assert_eq!(server_failure(ErrorKind::BadRequest, bad_key).kind, ErrorKind::Auth);
    }
}
