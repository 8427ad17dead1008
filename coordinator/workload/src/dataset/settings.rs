//! What a row asks of the API besides its prompt.

use common::plan::JsonObject;
use serde_json::{Value, json};

use super::error::RowError;
use super::fields::{Field, Fields};
use super::parts::{Part, setting_name};
use crate::files::{NumberFormat, embedded, same_name};

/// The names that APIs give a prompt. A row with one of them may be a request body.
pub const BODY_PROMPTS: [&str; 4] = ["messages", "contents", "prompt", "input"];
const NUMBERS: &str = "temperature top_p top_k min_p n seed best_of min_tokens top_logprobs \
                       frequency_penalty presence_penalty repetition_penalty";

pub struct Settings<'f, 'r> {
    pub fields: &'f Fields<'r>,
    pub prompt_name: &'f str,
    /// How numbers are written, if the values are a table's cells.
    pub cells: Option<NumberFormat>,
}

impl Settings<'_, '_> {
    fn is_setting(&self, field: &Field) -> bool {
        let is_known = field.is(Part::Setting)
            || field.is(Part::BodySetting)
                && BODY_PROMPTS.iter().any(|name| same_name(name, self.prompt_name));
        // All that is inside an envelope was sent to an API.
        let is_other = || {
            let own =
                [Part::Prompt, Part::System, Part::Limit, Part::Tools, Part::Extra, Part::Label];
            self.fields.envelope.is_some()
                && !field.value.is_null()
                && ![self.prompt_name, "model"].contains(&field.name)
                && !own.into_iter().any(|part| field.is(part))
        };
        field.is_of_request && (is_known || is_other())
    }

    pub fn exist(&self) -> bool {
        self.fields.iter().any(|field| self.is_setting(field))
            || self.fields.has(Part::Tools)
            || self.fields.has(Part::Extra)
    }

    /// The settings but for tools, as body fields.
    pub fn take(&self) -> Result<JsonObject, RowError> {
        let mut settings = JsonObject::new();
        for field in self.fields.iter().filter(|field| self.is_setting(field)) {
            field.mark_used();
            match (self.cells.filter(|_| self.fields.envelope.is_none()), field.value.as_str()) {
                (Some(format), Some(cell)) => {
                    let (name, value) = (setting_name(field.name), value_of(cell, format)?);
                    if NUMBERS.split(' ').any(|known| known == name) && !value.is_number() {
                        return Err(RowError::NotANumber {
                            column: field.name.into(),
                            text: cell.into(),
                        });
                    }
                    settings.insert(name.into(), value)
                }
                _ => settings.insert(field.name.into(), field.value.clone()),
            };
        }
        for extra in self.fields.take_all(Part::Extra) {
            settings.extend(extra.value.as_object().cloned().unwrap_or_default());
        }
        Ok(settings)
    }

    /// The whole row as a request body. A field that we do not know may be a server's own setting,
    /// so it is sent, unless the row is a log's.
    pub fn take_body(&self, is_log: bool, wants_messages: bool) -> Result<JsonObject, RowError> {
        let mut body = JsonObject::new();
        for field in self.fields.iter().filter(|it| it.is_of_request && !it.value.is_null()) {
            let others = [Part::Expected, Part::Reply, Part::Limit, Part::Extra, Part::Logged];
            let is_other = others.into_iter().any(|part| field.is(part))
                || ["id", "custom_id", "reasoning", "thinking"].contains(&field.name);
            if field.name == self.prompt_name
                || self.is_setting(field)
                || [Part::System, Part::Tools, Part::Images].into_iter().any(|part| field.is(part))
                || !is_other && !is_log
            {
                let saved_as_text = field.value.as_str().filter(|_| field.is(Part::Tools));
                let value = saved_as_text.and_then(embedded).unwrap_or_else(|| field.value.clone());
                body.insert(field.name.into(), value);
                // The profile's model takes its place.
                if field.name != "model" {
                    field.mark_used();
                }
            }
        }
        body.extend(self.take()?);
        if wants_messages
            && !body.contains_key("messages")
            && let Some(prompt) = body.shift_remove("prompt")
        {
            body.insert("messages".into(), json!([{ "role": "user", "content": prompt }]));
        }
        Ok(body)
    }
}

fn value_of(cell: &str, mut format: NumberFormat) -> Result<Value, RowError> {
    Ok(match (format.number(cell)?, cell.to_ascii_lowercase().parse::<bool>()) {
        (Some(number), _) if number.fract() == 0.0 => (number as i64).into(),
        (Some(number), _) => number.into(),
        (None, Ok(flag)) => flag.into(),
        (None, Err(_)) => embedded(cell).unwrap_or(cell.into()),
    })
}
