//! Reading a request's fields.

use hyper::http::request::Parts;
use serde_json::Value;

use crate::Settings;
use crate::api_error::ApiError;
use crate::prompts::Prompt;

/// A request as it was received.
pub struct RawRequest<'a> {
    pub head: &'a Parts,
    pub body: &'a Value,
    pub settings: &'a Settings,
}

/// What a request asks for, in any API.
pub struct Inference {
    pub model: String,
    pub prompt: Prompt,
    /// Whether a chat template applies, which also lets the model reason.
    pub templated: bool,
    pub limit: Option<u64>,
    pub choices: u64,
    pub streamed: bool,
    pub wants_usage: bool,
    pub ignore_eos: bool,
    pub tool: Option<String>,
}

pub fn missing(field: &str) -> ApiError {
    ApiError::Invalid(format!("`{field}` is required."))
}

impl RawRequest<'_> {
    /// Reads the fields that most APIs share. `field` names the prompt, and `system` the system
    /// prompt.
    pub fn inference(
        &self,
        model: &str,
        system: Option<&str>,
        field: &str,
    ) -> Result<Inference, ApiError> {
        let prompt = self.body.get(field).ok_or_else(|| missing(field))?;
        let system = system.map_or(&Value::Null, |system| &self.body[system]);
        Ok(Inference {
            model: model.into(),
            prompt: Prompt::of(&[system, prompt]),
            templated: true,
            limit: None,
            choices: 1,
            streamed: self.body["stream"] == true,
            wants_usage: true,
            ignore_eos: self.body["ignore_eos"] == true,
            tool: None,
        })
    }

    pub fn model(&self) -> Result<&str, ApiError> {
        self.body["model"].as_str().ok_or_else(|| missing("model"))
    }

    /// The positive whole number at a JSON pointer, if anything is there.
    pub fn count(&self, pointer: &str) -> Result<Option<u64>, ApiError> {
        let invalid = || ApiError::Invalid(format!("`{}` must be 1 or more.", &pointer[1..]));
        let given = self.body.pointer(pointer).filter(|value| !value.is_null());
        given.map(|value| value.as_u64().filter(|count| *count > 0).ok_or_else(invalid)).transpose()
    }

    /// The name of the tool to call, at a JSON pointer.
    pub fn tool(&self, pointer: &str) -> Option<String> {
        let name = self.body.pointer(pointer)?.as_str()?;
        (self.body["tool_choice"] != "none").then(|| name.into())
    }
}
