//! The finish reasons that servers are known to give. No other is a proper end.

use common::{Ending, ErrorKind, Failure};

// Each list is in lower case, and names where a word is from if that is not OpenAI.

/// Sent in place of null while the reply goes on.
const NONE: &[&str] = &["", "null", "finish_reason_unspecified"];

const STOPPED: &[&str] = &[
    "stop",
    "tool_calls",
    "function_call",
    "completed",
    // Anthropic and Bedrock.
    "end_turn",
    "stop_sequence",
    "tool_use",
    // TGI, Together and Cohere.
    "eos_token",
    "eos",
    "complete",
    "tool_call",
];

const TRUNCATED: &[&str] = &[
    "length",
    "incomplete",
    "max_output_tokens",
    "max_messages",
    // Anthropic.
    "max_tokens",
    "model_context_window_exceeded",
    "pause_turn",
    "compaction",
    // Mistral, Gemini and vLLM.
    "model_length",
    "continuation",
    "repetition",
];

const FILTERED: &[&str] = &[
    "content_filter",
    // Anthropic and Bedrock.
    "refusal",
    "content_filtered",
    "guardrail_intervened",
    // Gemini.
    "safety",
    "recitation",
    "language",
    "other",
    "blocklist",
    "spii",
    "prohibited_content",
    "escalation",
    "image_safety",
    "image_prohibited_content",
    "image_recitation",
    "image_other",
    "no_image",
    "model_armor",
    "jailbreak",
    // Zhipu and Cohere.
    "sensitive",
    "error_toxic",
];

const FAILED: &[&str] = &[
    "failed",
    "cancelled",
    "reasoning_deadline_exceeded",
    // vLLM, SGLang and TensorRT-LLM.
    "error",
    "abort",
    "server_interrupted",
    "timeout",
    "not_finished",
    // Anthropic and Bedrock.
    "server_timeout",
    "schema_enforcement_failed",
    "malformed_model_output",
    "malformed_tool_use",
    // Gemini.
    "malformed_response",
    "malformed_function_call",
    "unexpected_tool_call",
    "too_many_tool_calls",
    "missing_thought_signature",
    "pup_limited_disabled",
    // DeepSeek, Zhipu and Cohere.
    "insufficient_system_resource",
    "network_error",
    "error_limit",
    "user_cancel",
];

/// `None` if the reply has not ended after all.
pub fn ending_for(reason: &str) -> Option<Ending> {
    let is_in = |list: &[&str]| list.iter().any(|known| known.eq_ignore_ascii_case(reason));
    Some(if is_in(NONE) {
        return None;
    } else if is_in(STOPPED) {
        Ending::Stopped
    } else if is_in(TRUNCATED) {
        Ending::Truncated
    } else if is_in(FILTERED) {
        Ending::Filtered
    } else if is_in(FAILED) {
        let message = format!("the server gave up, with finish reason {reason:?}");
        Ending::Failed(Failure { kind: ErrorKind::ErrorInStream, message })
    } else {
        Ending::Unconfirmed
    })
}

/// Of two signs about one reply, the graver one counts.
pub fn gravity(ending: &Ending) -> u8 {
    match ending {
        Ending::Stopped => 0,
        Ending::Truncated => 1,
        Ending::Filtered => 2,
        Ending::Unconfirmed => 3,
        Ending::Cancelled | Ending::Failed(_) => 4,
    }
}
