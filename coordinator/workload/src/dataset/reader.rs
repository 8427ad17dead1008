//! Reads one row after another, and keeps the notes on them.

use common::RequestTypeId;
use common::plan::{JsonObject, Plan};
use proto::Job;
use serde_json::Value;

use super::error::RowError;
use super::fields::Fields;
use super::parts::{Names, Part};
use super::row::{Reading, of_text};
use super::rules::{ReadOptions, Rules};
use crate::error::quoted_list;
use crate::files::{RowNotes, below, plain_text, same_name};

pub struct RowReader<'a> {
    pub names: Names,
    pub rules: Rules<'a>,
    pub notes: RowNotes,
    /// The profile's columns that no row has had so far.
    pub unseen: Vec<&'a String>,
}

impl<'a> RowReader<'a> {
    pub fn new(options: ReadOptions<'a>, plan: &'a Plan, types: Vec<RequestTypeId>) -> Self {
        let dataset = options.dataset;
        let optional = dataset.system_column.iter().chain(&dataset.output_tokens_column);
        Self {
            names: Names::new(dataset),
            rules: Rules::new(options, plan, types),
            notes: RowNotes::default(),
            unseen: optional.chain(&dataset.context_columns).collect(),
        }
    }

    /// None if the row has no prompt, and several if it has `instances`.
    pub fn jobs(&mut self, line: u64, row: Value) -> Result<Vec<Job>, RowError> {
        let mut row = match row {
            Value::Object(row) => row,
            Value::String(text) => {
                let mut reading = Reading { rules: &self.rules, notes: &mut self.notes, line };
                let job = reading.job(of_text(text), None)?;
                return Ok(Vec::from_iter(job));
            }
            _ => return Err(RowError::WrongJsonType),
        };
        self.rules.options.dataset.skip_columns.iter().for_each(|path| remove(&mut row, path));
        let instances = row.iter().find(|(name, value)| {
            value.is_array()
                && self.names.ranks(name)[Part::Instances].is_some()
                && value[0].is_object()
        });
        let instances = instances.map(|(name, _)| name.clone());
        let Some(Value::Array(instances)) = instances.and_then(|name| row.shift_remove(&name))
        else {
            return Ok(Vec::from_iter(self.job(line, row)?));
        };
        let mut jobs = Vec::new();
        for instance in instances {
            let Value::Object(instance) = instance else { return Err(RowError::WrongJsonType) };
            jobs.extend(self.job(line, row.clone().into_iter().chain(instance).collect())?);
        }
        Ok(jobs)
    }

    fn job(&mut self, line: u64, mut row: JsonObject) -> Result<Option<Job>, RowError> {
        let fields = Fields::new(&mut row, &mut self.names);
        let Some(prompt) = fields.take(Part::Prompt) else {
            let is_blank = fields.has_place_for(Part::Prompt) || fields.iter().next().is_none();
            let names = Vec::from_iter(fields.iter().map(|field| field.name.to_owned()));
            return match is_blank || self.rules.options.is_traced {
                true => Ok(None),
                false => Err(self.no_prompt(&names)),
            };
        };
        // A log may keep a count under this name.
        let is_count = || plain_text(&prompt.value).parse::<f64>().is_ok();
        if self.rules.options.is_traced && !prompt.value.is_array() && is_count() {
            return Ok(None);
        }
        self.unseen.retain(|path| !fields.has_place_at(path));
        self.rules.used_paths.iter().for_each(|path| fields.mark_used(path));
        let job =
            Reading { rules: &self.rules, notes: &mut self.notes, line }.row(&fields, prompt)?;
        if job.is_some() {
            fields.name_unused(|name| self.notes.add_unsent(name));
        }
        Ok(job)
    }

    pub fn no_prompt(&self, names: &[String]) -> RowError {
        let found = quoted_list(names);
        match self.rules.options.dataset.prompt_column.clone() {
            Some(name) => RowError::NoNamedColumn { name, found },
            None => RowError::NoPromptColumn { found },
        }
    }
}

fn remove(fields: &mut JsonObject, path: &str) {
    fields.retain(|name, value| {
        if let (Some(rest), Value::Object(inner)) = (below(path, name), value) {
            remove(inner, rest);
        }
        !same_name(name, path)
    });
}
