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

/// Logs use a dataset's other names, such as `message` and `text`, for other things.
const PROMPT: &[&str] = &[
    "input.messages",
    "messages",
    "conversations",
    "contents",
    "prompt",
    "text_input",
    "request.input",
    "body.input",
];

/// The columns that a trace may have.
#[derive(Clone, Copy, Enum)]
pub enum Field {
    Time,
    Input,
    Output,
    Request,
    Blocks,
    BlockTokens,
    Prompt,
    Images,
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
    [&named.time, &named.input_tokens, &named.output_tokens, &named.request, &named.prompt]
        .into_iter()
        .flatten()
}

/// Whether an object with these fields is a request, and not a wrapper around many.
pub fn is_row(names: &[String], named: &TraceColumns) -> bool {
    let is_named = |name: &String| named_paths(named).any(|path| below(path, name).is_some());
    names.iter().any(is_named) || find_column(names, &[INPUT, PROMPT].concat()).is_some()
}

/// Adds the profile's paths that no header shows: those through a list, or into a table's cell.
pub fn with_named_paths(header: &[String], named: &TraceColumns, is_table: bool) -> Vec<String> {
    let is_hidden = |path: &&String| {
        let has_index = path.split(['.', '/', '[', ']']).any(|step| step.parse::<i32>().is_ok());
        (has_index || is_table)
            && header.iter().any(|name| below(path, name).is_some_and(|it| !it.is_empty()))
    };
    header.iter().chain(named_paths(named).filter(is_hidden)).cloned().collect()
}

/// The fields at the top of a row of which nothing is read.
pub fn unused<'h>(header: &'h [String], columns: &Columns) -> impl Iterator<Item = &'h String> {
    let is_inside = |path: &str, name: &String| path != name && below(path, name).is_some();
    header.iter().filter(move |&name| {
        !name.is_empty()
            && !columns.values().flatten().any(|&used| below(&header[used], name).is_some())
            && !header.iter().any(|outer| is_inside(name, outer))
    })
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
        Field::BlockTokens => find_column(header, &["block_size"]),
        Field::Prompt => match named.generates_prompts || is_own_log && named.prompt.is_none() {
            true => None,
            false => column(&named.prompt, PROMPT)?.filter(|&prompt| Some(prompt) != input),
        },
        Field::Images => find_column(header, &["num_images", "image_count"]),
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
    let time = &header[columns[Field::Time]?];
    let has = |name| same_name(time, "timestamp") && find_column(header, &[name]).is_some();
    // Bailian's and BurstGPT's.
    unit_in_name(time).or((has("parent_chat_id") || has("Request tokens")).then_some(1e6))
}

/// Whether it has the columns of Mooncake, which counts in milliseconds. Others with them do not.
pub fn is_like_mooncake(columns: &Columns, header: &[String]) -> bool {
    let is = |field, name| columns[field].is_some_and(|at: usize| same_name(&header[at], name));
    columns[Field::Blocks].is_some()
        && is(Field::Time, "timestamp")
        && is(Field::Input, "input_length")
}
