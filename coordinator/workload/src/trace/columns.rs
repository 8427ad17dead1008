//! Which column of a trace holds what.

use common::plan::TraceColumns;
use enum_map::{Enum, EnumMap, enum_map};

use super::time::unit_in_name;
use crate::error::{quoted, quoted_list};
use crate::files::{below, find_column, find_nested, same_name};

const TIME: &[&str] = &[
    "due_ms",
    "timestamp",
    "time",
    "datetime",
    "date_time",
    "arrival_time",
    "arrived_at",
    "start_time",
    "start_time_unix_nano",
    "request_time",
    "created_at",
    "created",
    "ts",
    "date",
];
const INPUT: &[&str] = &[
    "input_tokens",
    "ContextTokens",
    "input_length",
    "Request tokens",
    "prompt_tokens",
    "prompt_length",
    "prompt_len",
    "input_len",
    "num_prefill_tokens",
    "tokens_in",
    "isl",
    "input_token_count",
    "prompt_token_count",
    "prompt_eval_count",
    "token_count.prompt",
];
const OUTPUT: &[&str] = &[
    "output_tokens",
    "GeneratedTokens",
    "output_length",
    "Response tokens",
    "completion_tokens",
    "output_len",
    "num_decode_tokens",
    "tokens_out",
    "osl",
    "output_token_count",
    "candidates_token_count",
    "eval_count",
    "token_count.completion",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
];

/// The columns that a trace may have.
#[derive(Clone, Copy, Enum)]
pub enum Field {
    Time,
    Input,
    Output,
    Request,
    Blocks,
    // Anthropic counts these apart from the other input tokens.
    CacheRead,
    CacheWrite,
    // The rest are read only from a run's own `requests.jsonl`.
    AskedInput,
    AskedOutput,
    Phase,
    Endpoint,
    Weight,
    Turn,
}

pub type Columns = EnumMap<Field, Option<usize>>;

fn usual_time_column(header: &[String]) -> Option<usize> {
    let with_unit = |column: &String| {
        let name = column.trim_end_matches(|letter: char| !letter.is_alphanumeric());
        let stem = name.trim_end_matches(char::is_alphanumeric);
        unit_in_name(column).is_some() && TIME.iter().any(|name| same_name(stem, name))
    };
    let at_top = find_column(header, TIME).or_else(|| header.iter().position(with_unit));
    at_top.or_else(|| find_nested(header, TIME))
}

fn named_paths(named: &TraceColumns) -> impl Iterator<Item = &String> {
    [&named.time, &named.input_tokens, &named.output_tokens, &named.request].into_iter().flatten()
}

/// Whether an object with these fields is a request, and not a wrapper around many.
pub fn is_row(names: &[String], named: &TraceColumns) -> bool {
    let is_named = |name: &String| named_paths(named).any(|path| below(path, name).is_some());
    names.iter().any(is_named) || find_column(names, INPUT).is_some()
}

/// Adds the profile's paths that go through a list, which no header shows.
pub fn add_named_paths(header: &mut Vec<String>, named: &TraceColumns) {
    for path in named_paths(named) {
        let goes_through = |name: &String| below(path, name).is_some();
        let has_index = path.split(['.', '/', '[', ']']).any(|step| step.parse::<i32>().is_ok());
        if has_index && header.iter().any(goes_through) {
            header.push(path.clone());
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ColumnError {
    #[error("it has no column {}; its columns are {}", quoted(.name), quoted_list(.header))]
    Missing { name: String, header: Vec<String> },
    #[error(
        "set load.columns.time to the column with each request's time; its columns are {}",
        quoted_list(.header)
    )]
    NoTime { header: Vec<String> },
}

pub fn find(header: &[String], named: &TraceColumns) -> Result<Columns, ColumnError> {
    let column = |name: &Option<String>, usual: &[&str]| match name {
        None => Ok(find_nested(header, usual)),
        Some(name) => find_nested(header, &[name])
            .map(Some)
            .ok_or_else(|| ColumnError::Missing { name: name.clone(), header: header.into() }),
    };
    let time = column(&named.time, &[])?.or_else(|| usual_time_column(header));
    if time.is_none() {
        return Err(ColumnError::NoTime { header: header.into() });
    }
    let is_own_log = ["due_ms", "phase"].iter().all(|name| find_column(header, &[name]).is_some());
    let own_log_column = |name| find_column(header, &[name]).filter(|_| is_own_log);
    let input = column(&named.input_tokens, INPUT)?;
    let beside_input = |name| {
        let usage = header[input?].strip_suffix("input_tokens")?;
        // OpenTelemetry's count has the cached tokens in it.
        let is_apart = named.input_tokens.is_none() && !usage.contains("gen_ai");
        find_column(header, &[&format!("{usage}{name}")]).filter(|_| is_apart)
    };
    Ok(enum_map! {
        Field::Time => time,
        Field::Input => input,
        Field::CacheRead => beside_input("cache_read_input_tokens"),
        Field::CacheWrite => beside_input("cache_creation_input_tokens"),
        Field::Output => column(&named.output_tokens, OUTPUT)?,
        Field::Request => column(&named.request, &[])?.or(own_log_column("request")),
        Field::Blocks => find_column(header, &["hash_ids"]),
        Field::AskedInput => own_log_column("asked_input_tokens").filter(|_| named.input_tokens.is_none()),
        Field::AskedOutput => own_log_column("asked_output_tokens").filter(|_| named.output_tokens.is_none()),
        Field::Phase => own_log_column("phase"),
        Field::Endpoint => own_log_column("endpoint"),
        Field::Weight => own_log_column("weight"),
        Field::Turn => own_log_column("turn"),
    })
}

/// The time column's unit in microseconds, if its name or a well-known trace format gives it.
pub fn time_unit_us(columns: &Columns, header: &[String]) -> Option<f64> {
    let is = |column: Option<usize>, name| column.is_some_and(|at| same_name(&header[at], name));
    // Mooncake counts in milliseconds. Only `hash_ids` tells it from logs that count in seconds.
    let is_mooncake = columns[Field::Blocks].is_some()
        && is(columns[Field::Time], "timestamp")
        && is(columns[Field::Input], "input_length");
    let is_burstgpt =
        is(columns[Field::Time], "timestamp") && is(columns[Field::Input], "Request tokens");
    unit_in_name(&header[columns[Field::Time]?])
        .or(is_mooncake.then_some(1e3))
        .or(is_burstgpt.then_some(1e6))
}
