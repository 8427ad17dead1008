//! What decides how a file's rows are read.

use std::cell::RefCell;
use std::path::PathBuf;

use common::RequestTypeId;
use common::plan::{self, Checks, JsonObject, Plan, RequestType};

use super::error::RowError;
use super::parts::Names;
use crate::files::NumberFormat;
use crate::prices;

/// Request types with equal options share one reading of a file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ReadOptions<'a> {
    pub dataset: &'a plan::Dataset,
    pub checks_expected: bool,
    /// The profile has a system prompt or images for it.
    pub adds_to_prompts: bool,
    /// A recorded reply's length gives no lower limit than this.
    pub min_recorded_tokens: u32,
    /// It is a trace's row: one request, among the log's other fields.
    pub is_traced: bool,
}

impl<'a> ReadOptions<'a> {
    pub fn of(request: &'a RequestType) -> Option<Self> {
        let dataset = request.dataset()?;
        // A reply that is cut as short as the recorded one would fail its checks.
        let is_checked = request.checks != Checks::default();
        Some(Self {
            dataset,
            checks_expected: request.checks.expected,
            adds_to_prompts: request.images.is_some() || request.system.is_some(),
            min_recorded_tokens: if is_checked {
                request.output_tokens.largest() as u32
            } else {
                1
            },
            is_traced: false,
        })
    }
}

pub struct Rules<'a> {
    pub options: ReadOptions<'a>,
    pub plan: &'a Plan,
    /// The request types that send these rows.
    pub types: Vec<RequestTypeId>,
    /// Where the paths of images count from, if they may be opened.
    pub folder: Option<PathBuf>,
    /// How numbers are written, if the rows are a table's.
    pub cells: Option<NumberFormat>,
    /// The fields that a trace reads for itself.
    pub used_paths: Vec<String>,
    pub turn_names: RefCell<Names>,
}

impl<'a> Rules<'a> {
    pub fn new(options: ReadOptions<'a>, plan: &'a Plan, types: Vec<RequestTypeId>) -> Self {
        let dataset = options.dataset;
        Self {
            options,
            plan,
            types,
            folder: dataset.path.parent().filter(|_| dataset.hub.is_none()).map(PathBuf::from),
            cells: None,
            used_paths: Vec::new(),
            turn_names: Names::of_turns().into(),
        }
    }

    pub fn check_price(&self, body: &JsonObject) -> Result<(), RowError> {
        Ok(self.types.iter().try_for_each(|&id| prices::check_body(self.plan, id, body))?)
    }
}
