//! Every key of a profile. The shape check, `--set`, the JSON Schema and resolving all use these
//! declarations.

use common::TokenKind;
use common::plan::Api;
use serde_json::Value;
use strum::VariantNames;

use crate::kind::Key;
use crate::kind::Kind::{self, *};
use crate::node::Node;
use crate::table::{Declared, Flatten, ListOf, MapOf, tables};

pub const REPEAT: &str = "repeat";
pub const ENDPOINT: &str = "endpoint";
pub const NO_PROXY: &str = "none";
pub const NO_COLUMN: &str = "none";
pub const RECORDED: &str = "recorded";
pub const GAMMA: &str = "gamma";
pub const AUTO: &str = "auto";
pub const REPLICATE: &str = "replicate";

const CACHE_MODE: Kind = Choice(&["cold", REPEAT]);
const SAME_PRICE: Kind = Choice(&[ENDPOINT]);
const JSON: Kind = Either(&[Text, Map(&Any, 1_000)]);
const RATE: Kind = Either(&[Number, Text]);

tables! {
    Profile {
        endpoint: ListOf<'a, Endpoint<'a>, 64>, "Where requests go. Each endpoint gets the same load.";
        load: Load<'a>, "How much load is offered, and for how long.";
        request: ListOf<'a, Request<'a>, 1_000>, "The types of request in the mix.";
        slo: Slo<'a>, "What the results must meet.";
        budget: Budget<'a>, "The spend cap.";
        stop: Stop<'a>, "Rules that end a run early.";
        telemetry: Telemetry<'a>, "OpenTelemetry and Prometheus.";
        seed = Whole, "Fixes the schedule and lengths. Drawn and recorded when absent.";
        labels = Map(&Scalar, 1_000), "Facts to record with the results.";
        cache: Cache<'a>, "What a prefix cache gets to reuse.";
        cold_start = Flag, "Measure the very first requests: no probe or baseline.";
        tokenizer = Text, "A Hugging Face name, a model's folder, a tokenizer.json or an OpenAI vocabulary.";
        event_times = Flag, "Keep every text event's time in requests.jsonl.";
    }

    Cache or CACHE_MODE {
        shared_prefix = Whole, "How many tokens at the start of each prompt are shared.";
        groups = Whole, "How many different prefixes there are.";
    }

    Secret or Scalar {
        env = Text, "The variable that holds the whole value.";
        file = Text, "The file that holds the whole value; read again as the run goes on.";
    }

    /// What an endpoint, a region and a request type can each set.
    Account {
        model = Text, "The model to ask for.";
        price: Price<'a>, "What requests cost.";
        api_key = Text, "The key itself. Prefer api_key_env or api_key_file.";
        api_key_env = Text, "The name of the variable that holds the key.";
        api_key_file = Text, "A file that holds the key, which may rotate.";
        api_key_command = List(&Text, 100), "A program that prints the key, and its arguments.";
    }

    /// What an endpoint and a request type can each add to a request.
    Extras {
        headers: MapOf<'a, Secret<'a>, 100>, "Extra HTTP headers.";
        body = JSON, "Extra body fields, as a table or as JSON text.";
    }

    /// What a region can replace of its endpoint.
    Target {
        url = Text, "A base URL, or the full path.";
        account: Flatten<Account<'a>>;
        proxy = Text, "An HTTP or SOCKS proxy's URL, or \"none\" to ignore proxy variables.";
        proxy_auth: Secret<'a>, "user:password for the proxy.";
        ca_file = Text, "PEM certificates to trust beside the system's: a CA's, or the server's own.";
        insecure = Flag, "Do not check the server's certificate.";
        client_cert_file = Text, "A PEM certificate for mutual TLS.";
        client_key_file = Text, "Its PEM key, unless that is in the same file.";
    }

    Region {
        target: Flatten<Target<'a>>;
        headers: MapOf<'a, Secret<'a>, 100>, "Extra HTTP headers, on top of the endpoint's.";
        slo: Objectives<'a>, "Replaces these objectives of [slo] for this region's requests.";
    }

    Endpoint {
        target: Flatten<Target<'a>>;
        name = Text, "Its name in reports.";
        api = Choice(Api::VARIANTS), "The API that it speaks.";
        region: MapOf<'a, Region<'a>, 1_000>, "What differs for one region's workers.";
        extras: Flatten<Extras<'a>>;
        query: MapOf<'a, Secret<'a>, 100>, "Extra query parameters.";
        basic_auth: Secret<'a>, "user:password for the endpoint.";
        limit_field = Choice(&["max_tokens", "max_completion_tokens"]),
            "The chat field that carries the output limit.";
        http2 = Flag, "Use HTTP/2.";
        connection_lifetime = Time, "How long a connection is reused; 0 is one per request.";
        backend_header = Text, "The response header that names the backend.";
        metrics_urls = List(&Text, 1_000), "Each replica's Prometheus page.";
        gpus = Whole, "How many GPUs are behind the URL, for throughput per GPU and for sizing.";
        gpu_metrics_urls = List(&Text, 1_000), "The page of each GPU node's DCGM exporter.";
        custom: Custom<'a>, "The request and reply of api = \"custom\".";
    }

    Custom {
        template = JSON, "The body, with placeholders such as {{prompt}}.";
        framing = Choice(&["sse", "ndjson", "json"]), "How the reply is framed.";
        text_pointer = Text, "A JSON pointer to the generated text.";
        input_tokens_pointer = Text, "A JSON pointer to the count of input tokens.";
        output_tokens_pointer = Text, "A JSON pointer to the count of output tokens.";
        error_pointer = Text, "A JSON pointer to an error.";
        done_pointer = Text, "A JSON pointer to what marks the proper end.";
        done_marker = Text, "An event that marks the proper end, such as [DONE].";
    }

    Rates {
        input = Number, "USD per million input tokens.";
        output = Number, "USD per million output tokens.";
        cached = Number, "USD per million tokens read from the cache.";
        cache_write = Number, "USD per million tokens written to the cache.";
        cache_write_1h = Number, "The same, for a cache that lasts an hour.";
        cache_write_12h = Number, "The same, for a cache that lasts 12 hours.";
        reasoning = Number, "USD per million reasoning tokens.";
        audio_input = Number, "USD per million tokens of audio in prompts.";
        audio_output = Number, "USD per million tokens of generated audio.";
        image_output = Number, "USD per million tokens of generated images.";
    }

    Price or SAME_PRICE {
        rates: Flatten<Rates<'a>>;
        tiers: ListOf<'a, Tier<'a>, 100>, "Rates for long prompts.";
        multipliers = Map(&Number, 100), "Factors for a service tier, speed or geography, by name.";
        per_request = Number, "USD for each request, with the fees of the server's tools.";
        allow = List(&Text, 100), "The price file's dearer rates that rows or replies may use.";
        per_hour = Number, "USD an hour, for an endpoint that is rented by time.";
        file = Text, "A price file in litellm's format.";
        model = Text, "The entry of the price file, where it is not the model's name.";
    }

    Tier {
        above_input_tokens = Whole, "A longer prompt prices the whole request at these rates.";
        rates: Flatten<Rates<'a>>;
    }

    Counts or Whole {
        min = Whole, "The least value.";
        max = Whole, "The greatest value.";
        mean = Number, "The mean of a normal distribution.";
        stddev = Number, "Its standard deviation.";
    }

    Times or Time {
        min = Time, "The shortest time.";
        max = Time, "The longest time.";
        mean = Time, "The mean of a normal distribution.";
        stddev = Time, "Its standard deviation.";
    }

    /// How much load there is, in `[load]` or in a stage.
    Level {
        rate = RATE, "Requests a second over the cluster, or \"600/min\".";
        concurrency = Whole, "Users over the cluster.";
    }

    Load {
        level: Flatten<Level<'a>>;
        duration = Either(&[Time, Choice(&[AUTO])]), "How long the measured load lasts; \"auto\" is until the SLO is decided.";
        requests = Whole, "End after this many measured requests.";
        warmup = Time, "Load before the measured part: paid for, not measured.";
        stage: ListOf<'a, Stage<'a>, 1_000>, "Ramps and steps.";
        arrivals = Choice(&["poisson", "constant", GAMMA]), "How a rate's arrivals are spaced.";
        burstiness = Number, "The shape of gamma arrivals; below 1 is burstier than Poisson.";
        max_in_flight = Whole, "Arrivals beyond this many open requests are skipped.";
        think_time: Times<'a>, "A user's pause between requests.";
        start = Text, "How fast users start: \"100/s\", or \"at-once\".";
        midway = Flag, "Start the first sessions of agents at a random call, with their cache primed.";
        retries = Whole, "How many times a failed request is sent again, as an SDK would.";
        timeout = Time, "The longest a request may take.";
        connect_timeout = Time, "The longest wait for a connection.";
        first_token_timeout = Time, "The longest wait for the first text, or \"never\".";
        idle_timeout = Time, "The longest wait for more text, or \"never\".";
        regions = Choice(&["split", REPLICATE]), "Regions share the load, or each sends it all.";
        region_weights = Map(&Whole, 1_000), "Each region's share of a split load.";
        trace = Text, "A log of requests to replay.";
        sessions = Text, "Recorded sessions to play: a file, or a folder of them.";
        speed = Number, "How many times faster a trace, or the pauses of sessions, are played.";
        max_idle = Time, "The longest pause inside a recorded session, or \"never\".";
        max_context = Whole, "The most tokens in a recorded call's prompt and reply.";
        too_long = Choice(&["leave-out", "cut"]), "What becomes of a session that outgrows the context.";
        input_length = Choice(&["new", "whole"]), "Whether a Mooncake row counts only its new text, or its whole prompt.";
        block_tokens = Whole, "The tokens that each of a Mooncake or Bailian session's hash_ids stands for.";
        window: Window<'a>, "The part of the trace to replay, counted from its first row.";
        columns: Columns<'a>, "The trace's columns, where their names are not well known.";
    }

    Stage {
        level: Flatten<Level<'a>>;
        duration = Time, "How long the stage lasts.";
        name = Text, "Its name in reports.";
        ramp = Flag, "Move to this stage's level in a straight line from the one before.";
        from = RATE, "Ramp from this level.";
    }

    Window {
        from = Time, "Where the replay starts.";
        until = Time, "Where it ends.";
    }

    Columns {
        time = Text, "The column with each request's time.";
        input_tokens = Text, "The column with its input tokens.";
        output_tokens = Text, "The column with its output tokens.";
        request = Text, "The column that names its request type.";
        prompt = Text, "The column with its own prompt or messages, or \"none\" to send generated text.";
        block_tokens = Whole, "How many tokens each of its hash_ids stands for.";
        time_unit = Choice(&["us", "ms", "s", "m", "h"]), "The unit of a numeric time.";
        time_format = Text, "A strftime pattern, for dates that could be read two ways.";
    }

    Request {
        name = Text, "Its name in reports.";
        weight = Number, "Its share of the mix, relative to the other types.";
        input_tokens: Counts<'a>, "The length of a generated prompt.";
        output_tokens: Counts<'a>, "The output limit.";
        prompt = Text, "A prompt of your own.";
        dataset: Dataset<'a>, "A file of prompts, conversations or request bodies.";
        system = Text, "A system prompt.";
        stream = Flag, "Ask for a streamed reply.";
        exact_output = Flag, "Make servers that can do so generate the full length.";
        turns: Counts<'a>, "How many turns a session has.";
        think_time: Times<'a>, "The pause between a session's turns.";
        agent: Agent<'a>, "Sessions of an agent, whose prompt grows by a tool's result at each call.";
        images: Images<'a>, "Generated images, sent with the first turn.";
        cancel: Cancel<'a>, "Clients that hang up mid-stream.";
        checks: Checks<'a>, "What a reply must be like to count toward goodput.";
        slo: Objectives<'a>, "Replaces these objectives of [slo].";
        account: Flatten<Account<'a>>;
        extras: Flatten<Extras<'a>>;
    }

    Dataset or Text {
        path = Text, "The file, or a dataset on Hugging Face as hf:owner/name.";
        config = Text, "Which of a Hugging Face dataset's configs.";
        split = Text, "Which of its splits.";
        revision = Text, "Its branch, tag or commit.";
        max_rows = Whole, "Read only this many rows, from the start.";
        prompt_column = Text, "The column or path with the prompt.";
        expected_column = Text, "The column or path with the expected answer.";
        system_column = Text, "The column or path with the system prompt.";
        output_tokens_column = Text, "The column or path with the output limit.";
        context_columns = List(&Text, 100), "The columns or paths with text that goes with the prompt.";
        skip_columns = List(&Text, 100), "The columns or paths that are not read.";
        history = Choice(&["live", RECORDED]), "Whose replies a chat's later turns carry.";
    }

    Agent {
        steps: Counts<'a>, "How many calls the agent makes.";
        tool_time: Times<'a>, "The pause from a reply to the next call.";
        tool_result_tokens: Counts<'a>, "The length of the result that each later call adds.";
        subagents: Counts<'a>, "How many sub-agents it starts together, and then waits for.";
        subagent_steps: Counts<'a>, "How many calls each sub-agent makes.";
    }

    Images {
        width = Whole, "In pixels.";
        height = Whole, "In pixels.";
        count = Whole, "Images in each request.";
    }

    Cancel {
        share = Percent, "How many of the requests hang up.";
        after = Time, "Hang up after this long.";
        after_events = Whole, "Hang up after this many text events.";
    }

    Checks {
        contains = List(&Text, 1_000), "Text that the reply contains.";
        regex = Text, "A pattern that the reply matches.";
        json = Flag, "The reply is valid JSON.";
        expected = Flag, "The reply contains the dataset row's expected answer.";
    }

    Objectives {
        ttft = Percentiles, "Time to the first token.";
        first_answer = Percentiles, "Time to the first token that is not reasoning.";
        itl = Percentiles, "The gap between text events.";
        tpot = Percentiles, "Time per output token.";
        e2e = Percentiles, "Time to the end of the reply.";
        session = Percentiles, "Time for a whole session, with its pauses.";
        error_rate = Percent, "The most requests that may fail.";
        goodput = Percent, "The fewest requests that must meet every limit at once.";
        per_user_tokens_per_s = Number, "A floor on the speed that one user sees.";
        output_tokens_per_s = Number, "A floor on throughput.";
        cost_per_request = Number, "A limit, in USD.";
        cost_per_million_output_tokens = Number, "A limit, in USD.";
    }

    Slo {
        objectives: Flatten<Objectives<'a>>;
        baseline = Flag, "Try one user first; under an SLO, send no load if that misses it.";
    }

    Budget {
        max_spend = Either(&[Number, Choice(&["unlimited"])]), "USD over the whole cluster.";
    }

    Stop {
        error_rate = Percent, "Stop when an endpoint's error rate is above this.";
        error_window = Time, "The period over which that rate is taken.";
        slo_missed_for = Time, "Stop when an SLO is missed for this long.";
        on_spent_quota = Flag, "Stop when the endpoint says that the quota is spent.";
        rejected_key_grace = Time, "Stop when a key is rejected for this long, or \"never\".";
        no_workers_grace = Time, "Stop when no worker has been alive for this long.";
    }

    Telemetry {
        otlp_endpoint = Text, "The collector's URL.";
        otlp_protocol = Choice(&["grpc", "http/protobuf"]), "How to reach the collector.";
        prometheus = Text, "The address on which to serve metrics, such as 127.0.0.1:9464.";
        headers: MapOf<'a, Secret<'a>, 100>, "Extra HTTP headers.";
        spans_per_s = Whole, "The most request spans a second, over the cluster.";
        content = Flag, "Put prompts and replies in spans.";
    }
}

impl<'a> Profile<'a> {
    pub fn of(root: &'a Value) -> Self {
        Self::new(Node::root(root))
    }

    /// A profile with nothing set, for code that needs only a key's name or path.
    pub fn empty() -> Self {
        Self::of(&Value::Null)
    }
}

impl<'a> Endpoint<'a> {
    pub fn regional_targets(&self) -> Vec<Target<'a>> {
        self.region.tables().iter().map(|region| Target::new(Node::clone(region))).collect()
    }
}

impl<'a> Account<'a> {
    /// The ways to give an API key, of which a table uses one.
    pub fn key_sources(&self) -> [&Node<'a>; 4] {
        [&self.api_key_env, &self.api_key_file, &self.api_key_command, &self.api_key]
    }
}

impl<'a> Rates<'a> {
    /// The rates of the tokens that need one of their own.
    pub fn by_kind(&self) -> [(TokenKind, &Node<'a>); 6] {
        [
            (TokenKind::CacheWrite, &self.cache_write),
            (TokenKind::CacheWrite1h, &self.cache_write_1h),
            (TokenKind::CacheWrite12h, &self.cache_write_12h),
            (TokenKind::AudioInput, &self.audio_input),
            (TokenKind::AudioOutput, &self.audio_output),
            (TokenKind::ImageOutput, &self.image_output),
        ]
    }
}

impl Price<'_> {
    /// Whether it is `price = "endpoint"`.
    pub fn is_borrowed(&self) -> bool {
        self.value.is_string()
    }

    /// Whether it states token rates, and they are not zero.
    pub fn is_stated(&self) -> bool {
        [&self.rates.input, &self.rates.output].iter().any(|rate| rate.value.as_f64() > Some(0.0))
    }

    /// Whether it would stay the same if the model changed.
    pub fn ignores_model(&self) -> bool {
        self.is_stated() || self.is_borrowed() || self.model.is_set()
    }
}

impl<'a> Request<'a> {
    /// The ways to give a prompt, of which a request type uses one.
    pub fn prompt_sources(&self) -> [&Node<'a>; 3] {
        [&self.input_tokens, &self.prompt, &self.dataset]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(kind: Kind) -> Vec<&'static str> {
        match kind {
            Table(keys) => {
                keys().iter().flat_map(|key| [vec![key.name], names(key.kind)].concat()).collect()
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
            names(Profile::KIND).into_iter().filter(|name| !words.contains(name)).collect();
        assert_eq!(missing, [""; 0]);
    }
}
