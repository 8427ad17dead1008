//! Every key of a profile. The check of a profile, `--set` and the JSON Schema all read this.

use common::plan::Api;
use strum::VariantNames;

use crate::kind::Key;
use crate::kind::Kind::{self, *};

const fn key(name: &'static str, kind: Kind, help: &'static str) -> Key {
    Key { name, kind, help }
}

pub const PROFILE: Kind = Table(&[
    key("endpoint", List(&ENDPOINT, 64), "Where requests go. Each endpoint gets the same load."),
    key("load", LOAD, "How much load is offered, and for how long."),
    key("request", List(&REQUEST, 1_000), "The types of request in the mix."),
    key("slo", Table(&SLO), "What the results must meet."),
    key("budget", BUDGET, "The spend cap."),
    key("stop", STOP, "Rules that end a run early."),
    key("telemetry", TELEMETRY, "OpenTelemetry and Prometheus."),
    key("seed", Whole, "Fixes the schedule and lengths. Drawn and recorded when absent."),
    key("labels", Map(&Scalar, 1_000), "Facts to record with the results."),
    key("cache", CACHE, "What a prefix cache gets to reuse."),
    key("cold_start", Flag, "Measure the very first requests: no probe or baseline."),
    key("tokenizer", Text, "A Hugging Face name, a tokenizer.json or an OpenAI vocabulary."),
    key("event_times", Flag, "Keep every text event's time in requests.jsonl."),
]);

const CACHE: Kind = Either(&[
    Choice(&["cold", "repeat"]),
    Table(&[
        key("shared_prefix", Whole, "How many tokens at the start of each prompt are shared."),
        key("groups", Whole, "How many different prefixes there are."),
    ]),
]);

const SECRET: Kind = Either(&[
    Scalar,
    Table(&[
        key("env", Text, "The variable that holds the whole value."),
        key("file", Text, "The file that holds the whole value; read again as the run goes on."),
    ]),
]);

const URL: Key = key("url", Text, "A base URL, or the full path.");
const MODEL: Key = key("model", Text, "The model to ask for.");
const API_KEY: Key = key("api_key", Text, "The key itself. Prefer api_key_env or api_key_file.");
const API_KEY_ENV: Key = key("api_key_env", Text, "The name of the variable that holds the key.");
const API_KEY_FILE: Key = key("api_key_file", Text, "A file that holds the key, which may rotate.");
const HEADERS: Key = key("headers", Map(&SECRET, 100), "Extra HTTP headers.");
const BODY: Key = key("body", JSON, "Extra body fields, as a table or as JSON text.");
const JSON: Kind = Either(&[Text, Map(&Any, 1_000)]);

const ENDPOINT: Kind = Table(&[
    URL,
    MODEL,
    key("name", Text, "Its name in reports."),
    key("api", Choice(Api::VARIANTS), "The API that it speaks."),
    API_KEY,
    API_KEY_ENV,
    API_KEY_FILE,
    PRICE,
    key("region", Map(&REGION, 1_000), "What differs for one region's workers."),
    HEADERS,
    key("query", Map(&SECRET, 100), "Extra query parameters."),
    key("basic_auth", SECRET, "user:password for the endpoint."),
    BODY,
    key(
        "limit_field",
        Choice(&["max_tokens", "max_completion_tokens"]),
        "The chat field that carries the output limit.",
    ),
    key("proxy", Text, "An HTTP proxy's URL."),
    key("proxy_auth", SECRET, "user:password for the proxy."),
    key("ca_file", Text, "PEM certificates to trust beside the system's."),
    key("http2", Flag, "Use HTTP/2."),
    key("connection_lifetime", Time, "How long a connection is reused; 0 is one per request."),
    key("backend_header", Text, "The response header that names the backend."),
    key("metrics_urls", List(&Text, 1_000), "Each replica's Prometheus page."),
    key("custom", CUSTOM, "The request and reply of api = \"custom\"."),
]);

const REGION: Kind = Table(&[URL, MODEL, API_KEY, API_KEY_ENV, API_KEY_FILE, PRICE]);

const CUSTOM: Kind = Table(&[
    key("template", JSON, "The body, with placeholders such as {{prompt}}."),
    key("framing", Choice(&["sse", "ndjson", "json"]), "How the reply is framed."),
    key("text_pointer", Text, "A JSON pointer to the generated text."),
    key("input_tokens_pointer", Text, "A JSON pointer to the count of input tokens."),
    key("output_tokens_pointer", Text, "A JSON pointer to the count of output tokens."),
    key("error_pointer", Text, "A JSON pointer to an error."),
    key("done_pointer", Text, "A JSON pointer to what marks the proper end."),
    key("done_marker", Text, "An event that marks the proper end, such as [DONE]."),
]);

const INPUT: Key = key("input", Number, "USD per million input tokens.");
const OUTPUT: Key = key("output", Number, "USD per million output tokens.");
const CACHED: Key = key("cached", Number, "USD per million tokens read from the cache.");
const WRITE: Key = key("cache_write", Number, "USD per million tokens written to the cache.");
const WRITE_1H: Key = key("cache_write_1h", Number, "The same, for a cache that lasts an hour.");
const REASONING: Key = key("reasoning", Number, "USD per million reasoning tokens.");

const PRICE: Key = key(
    "price",
    Table(&[
        INPUT,
        OUTPUT,
        key("per_hour", Number, "USD an hour, for an endpoint that is rented by time."),
        key("file", Text, "A price file in litellm's format."),
        key("model", Text, "The entry of the price file, where it is not the model's name."),
        CACHED,
        WRITE,
        WRITE_1H,
        REASONING,
        key("tiers", List(&TIER, 100), "Rates for long prompts."),
    ]),
    "What requests cost.",
);

const TIER: Kind = Table(&[
    key("above_input_tokens", Whole, "A longer prompt prices the whole request at these rates."),
    INPUT,
    OUTPUT,
    CACHED,
    WRITE,
    WRITE_1H,
    REASONING,
]);

const fn distribution(bound: Kind, moment: Kind) -> [Key; 4] {
    [
        key("min", bound, "The least value."),
        key("max", bound, "The greatest value."),
        key("mean", moment, "The mean of a normal distribution."),
        key("stddev", moment, "Its standard deviation."),
    ]
}

const COUNTS: Kind = Either(&[Whole, Table(&distribution(Whole, Number))]);
const TIMES: Kind = Either(&[Time, Table(&distribution(Time, Time))]);
const RATE_OR_ZERO: Kind = Either(&[Number, Text]);
const RATE: Key = key("rate", RATE_OR_ZERO, "Requests a second over the cluster, or \"600/min\".");
const CONCURRENCY: Key = key("concurrency", Whole, "Users over the cluster.");

const LOAD: Kind = Table(&[
    RATE,
    CONCURRENCY,
    key("duration", Time, "How long the measured load lasts."),
    key("requests", Whole, "End after this many measured requests."),
    key("warmup", Time, "Load before the measured part: paid for, not measured."),
    key("stage", List(&STAGE, 1000), "Ramps and steps."),
    key("arrivals", Choice(&["poisson", "constant", "gamma"]), "How a rate's arrivals are spaced."),
    key("burstiness", Number, "The shape of gamma arrivals; below 1 is burstier than Poisson."),
    key("max_in_flight", Whole, "Arrivals beyond this many open requests are skipped."),
    key("think_time", TIMES, "A user's pause between requests."),
    key("start", Text, "How fast users start: \"100/s\", or \"at-once\"."),
    key("timeout", Time, "The longest a request may take."),
    key("connect_timeout", Time, "The longest wait for a connection."),
    key("first_token_timeout", Time, "The longest wait for the first text, or \"never\"."),
    key("idle_timeout", Time, "The longest wait for more text, or \"never\"."),
    key(
        "regions",
        Choice(&["split", "replicate"]),
        "Regions share the load, or each sends it all.",
    ),
    key("region_weights", Map(&Whole, 1_000), "Each region's share of a split load."),
    key("trace", Text, "A log of requests to replay."),
    key("speed", Number, "How many times faster the trace is replayed."),
    key("window", WINDOW, "The part of the trace to replay, counted from its first row."),
    key("columns", COLUMNS, "The trace's columns, where their names are not well known."),
]);

const STAGE: Kind = Table(&[
    RATE,
    CONCURRENCY,
    key("duration", Time, "How long the stage lasts."),
    key("name", Text, "Its name in reports."),
    key("ramp", Flag, "Move to this stage's level in a straight line from the one before."),
    key("from", RATE_OR_ZERO, "Ramp from this level."),
]);

const WINDOW: Kind =
    Table(&[key("from", Time, "Where the replay starts."), key("until", Time, "Where it ends.")]);

const COLUMNS: Kind = Table(&[
    key("time", Text, "The column with each request's time."),
    key("input_tokens", Text, "The column with its input tokens."),
    key("output_tokens", Text, "The column with its output tokens."),
    key("request", Text, "The column that names its request type."),
    key("time_unit", Choice(&["us", "ms", "s", "m", "h"]), "The unit of a numeric time."),
    key("time_format", Text, "A strftime pattern, for dates that could be read two ways."),
]);

const REQUEST: Kind = Table(&[
    key("name", Text, "Its name in reports."),
    key("weight", Number, "Its share of the mix, relative to the other types."),
    key("input_tokens", COUNTS, "The length of a generated prompt."),
    key("output_tokens", COUNTS, "The output limit."),
    key("prompt", Text, "A prompt of your own."),
    key("dataset", DATASET, "A file of prompts, conversations or request bodies."),
    key("system", Text, "A system prompt."),
    key("stream", Flag, "Ask for a streamed reply."),
    key("exact_output", Flag, "Make servers that can do so generate the full length."),
    key("turns", COUNTS, "How many turns a session has."),
    key("think_time", TIMES, "The pause between a session's turns."),
    key("images", IMAGES, "Generated images, sent with the first turn."),
    key("cancel", CANCEL, "Clients that hang up mid-stream."),
    key("checks", CHECKS, "What a reply must be like to count toward goodput."),
    key("slo", Table(SLO.split_at(SLO.len() - 1).0), "Replaces these objectives of [slo]."),
    MODEL,
    PRICE,
    API_KEY,
    API_KEY_ENV,
    API_KEY_FILE,
    HEADERS,
    BODY,
]);

const DATASET: Kind = Either(&[
    Text,
    Table(&[
        key("path", Text, "The file."),
        key("prompt_column", Text, "The field or column with the prompt."),
        key("expected_column", Text, "The field or column with the expected answer."),
    ]),
]);

const IMAGES: Kind = Table(&[
    key("width", Whole, "In pixels."),
    key("height", Whole, "In pixels."),
    key("count", Whole, "Images in each request."),
]);

const CANCEL: Kind = Table(&[
    key("share", Percent, "How many of the requests hang up."),
    key("after", Time, "Hang up after this long."),
    key("after_events", Whole, "Hang up after this many text events."),
]);

const CHECKS: Kind = Table(&[
    key("contains", List(&Text, 1_000), "Text that the reply contains."),
    key("regex", Text, "A pattern that the reply matches."),
    key("json", Flag, "The reply is valid JSON."),
    key("expected", Flag, "The reply contains the dataset row's expected answer."),
]);

/// A request type can have all but the last.
const SLO: [Key; 12] = [
    key("ttft", Percentiles, "Time to the first token."),
    key("first_answer", Percentiles, "Time to the first token that is not reasoning."),
    key("itl", Percentiles, "The gap between text events."),
    key("tpot", Percentiles, "Time per output token."),
    key("e2e", Percentiles, "Time to the end of the reply."),
    key("error_rate", Percent, "The most requests that may fail."),
    key("goodput", Percent, "The fewest requests that must meet every limit at once."),
    key("per_user_tokens_per_s", Number, "A floor on the speed that one user sees."),
    key("output_tokens_per_s", Number, "A floor on throughput."),
    key("cost_per_request", Number, "A limit, in USD."),
    key("cost_per_million_output_tokens", Number, "A limit, in USD."),
    key("baseline", Flag, "Try one user first, and send no load if that misses the SLO."),
];

const BUDGET: Kind = Table(&[key(
    "max_spend",
    Either(&[Number, Choice(&["unlimited"])]),
    "USD over the whole cluster.",
)]);

const STOP: Kind = Table(&[
    key("error_rate", Percent, "Stop when an endpoint's error rate is above this."),
    key("error_window", Time, "The period over which that rate is taken."),
    key("slo_missed_for", Time, "Stop when an SLO is missed for this long."),
    key("on_spent_quota", Flag, "Stop when the endpoint says that the quota is spent."),
    key("rejected_key_grace", Time, "Stop when a key is rejected for this long, or \"never\"."),
    key("no_workers_grace", Time, "Stop when no worker has been alive for this long."),
]);

const TELEMETRY: Kind = Table(&[
    key("otlp_endpoint", Text, "The collector's URL."),
    key("otlp_protocol", Choice(&["grpc", "http/protobuf"]), "How to reach the collector."),
    key("prometheus", Text, "The address on which to serve metrics, such as 127.0.0.1:9464."),
    HEADERS,
    key("spans_per_s", Whole, "The most request spans a second, over the cluster."),
    key("content", Flag, "Put prompts and replies in spans."),
]);

/// Our name for a key, and what other tools call it.
pub const SYNONYMS: &[(&str, &[&str])] = &[
    ("url", &["base_url", "api_base", "host", "target"]),
    ("rate", &["rps", "qps", "request_rate", "requests_per_s"]),
    ("concurrency", &["users", "vus", "clients", "max_concurrency"]),
    ("requests", &["num_requests", "num_prompts", "count", "iterations"]),
    ("stage", &["ramp", "ramp_up", "steps"]),
    ("input_tokens", &["prompt_tokens", "input_len", "isl"]),
    ("output_tokens", &["max_tokens", "max_completion_tokens", "output_len", "osl"]),
    ("exact_output", &["ignore_eos"]),
    ("stddev", &["std", "sd", "sigma"]),
    ("max_spend", &["cap", "limit", "max_cost", "usd"]),
    ("e2e", &["latency"]),
    ("output_tokens_per_s", &["tps", "throughput"]),
];

/// Body fields that people expect to be keys.
pub const SAMPLING: &[&str] = &["temperature", "top_p", "top_k", "n", "tools", "response_format"];

#[cfg(test)]
mod tests {
    use super::*;

    fn names(kind: Kind) -> Vec<&'static str> {
        match kind {
            Table(keys) => {
                keys.iter().flat_map(|key| [vec![key.name], names(key.kind)].concat()).collect()
            }
            Choice(choices) => choices.into(),
            Map(inner, _) | List(inner, _) => names(*inner),
            Either(kinds) => kinds.iter().copied().flat_map(names).collect(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn the_manual_has_every_key_and_choice() {
        let code = include_str!("../../../docs/profiles.md").split('`').skip(1).step_by(2);
        let words: Vec<_> = code.flat_map(|code| code.split([' ', '"', '[', ']', ','])).collect();
        let missing: Vec<_> =
            names(PROFILE).into_iter().filter(|name| !words.contains(name)).collect();
        assert_eq!(missing, [""; 0]);
    }
}
