//! The APIs, and the one table of what each can do.

use serde::{Deserialize, Serialize};

/// Fields of a request's body.
pub type JsonObject = serde_json::Map<String, serde_json::Value>;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Api {
    #[default]
    OpenaiChat,
    OpenaiCompletions,
    OpenaiResponses,
    OpenaiEmbeddings,
    AzureOpenai,
    Anthropic,
    Gemini,
    Ollama,
    Custom,
}

/// What the rest of the product may ask about an API. Its wire format is the client's business.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// It generates tokens.
    pub has_output: bool,
    pub can_stream: bool,
    pub takes_images: bool,
    /// A body holds its conversation in `messages`, so a dataset's chat can be sent as it is.
    pub takes_chat_messages: bool,
    /// The output limit may go by either `LimitField`.
    pub has_limit_choice: bool,
    /// Self-hosted servers take `ignore_eos` and `min_tokens`.
    pub can_force_length: bool,
    /// A request can say how long its reply may be. An application of one's own may have no such limit.
    pub has_output_limit: bool,
    /// It refuses a lower output limit, so a lower one is raised to this.
    pub min_output_tokens: u32,
    /// OpenTelemetry's `gen_ai.operation.name`.
    pub operation: &'static str,
    /// OpenTelemetry's `gen_ai.provider.name`.
    pub provider: &'static str,
}

impl Api {
    pub const fn capabilities(self) -> Capabilities {
        let usual = Capabilities {
            has_output: true,
            can_stream: true,
            takes_images: true,
            takes_chat_messages: false,
            has_limit_choice: false,
            can_force_length: false,
            has_output_limit: true,
            min_output_tokens: 1,
            operation: "chat",
            provider: "openai",
        };
        let chat = Capabilities { takes_chat_messages: true, ..usual };
        let openai_chat = Capabilities { has_limit_choice: true, can_force_length: true, ..chat };
        match self {
            Self::OpenaiChat => openai_chat,
            Self::AzureOpenai => Capabilities { provider: "azure.ai.openai", ..openai_chat },
            Self::OpenaiCompletions => Capabilities {
                takes_images: false,
                can_force_length: true,
                operation: "text_completion",
                ..usual
            },
            Self::OpenaiResponses => Capabilities { min_output_tokens: 16, ..usual },
            Self::OpenaiEmbeddings => Capabilities {
                has_output: false,
                can_stream: false,
                takes_images: false,
                operation: "embeddings",
                ..usual
            },
            Self::Anthropic => Capabilities { provider: "anthropic", ..chat },
            Self::Gemini => {
                Capabilities { operation: "generate_content", provider: "gcp.gemini", ..usual }
            }
            Self::Ollama => Capabilities { provider: "ollama", ..chat },
            Self::Custom => Capabilities { provider: "custom", has_output_limit: false, ..usual },
        }
    }
}
