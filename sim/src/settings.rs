//! Everything that can be set, as command-line options.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches, ValueEnum, value_parser};
use hyper::header::HeaderName;

use crate::fault::{self, FaultRule};
use crate::parse::{block, ratio, share, time};

const SERVER: &str = "Server";
const SPEED: &str = "Speed and capacity";
const CACHE: &str = "Replicas and the prefix cache";
const MODEL: &str = "Model";
const LIMITS: &str = "Keys and limits";
const FAULTS: &str = "Faults";

#[derive(Args, Clone, Debug)]
pub struct Settings {
    /// Address to listen on; port 0 picks a free port
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8000", help_heading = SERVER)]
    pub listen: SocketAddr,
    /// Exit after this long [default: run until stopped]
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = SERVER)]
    pub lifetime: Option<Duration>,
    /// Serve HTTPS, with HTTP/2, under a newly made certificate authority
    #[arg(long, help_heading = SERVER)]
    pub tls: bool,
    /// Write that authority's certificate here, for clients to trust
    #[arg(long, value_name = "FILE", requires = "tls", help_heading = SERVER)]
    pub ca_out: Option<PathBuf>,
    /// Streams allowed on one HTTP/2 connection
    #[arg(long, value_name = "N", default_value = "100", help_heading = SERVER)]
    pub max_streams: NonZeroU32,
    /// Close an HTTP/1.1 connection that has been idle this long
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = SERVER)]
    pub idle_timeout: Option<Duration>,
    /// A name for the x-backend response header; repeat it, and connections take turns
    #[arg(long = "backend", value_name = "NAME", help_heading = SERVER)]
    pub backends: Vec<String>,

    /// Time to the first token, besides prefill and queueing
    #[arg(long, value_name = "TIME", default_value = "40ms", value_parser = time, help_heading = SPEED)]
    pub ttft: Duration,
    /// Time added for each prompt token that is not cached
    #[arg(long, value_name = "TIME", default_value = "10us", value_parser = time, help_heading = SPEED)]
    pub prefill: Duration,
    /// Time between output tokens
    #[arg(long, value_name = "TIME", default_value = "10ms", value_parser = time, help_heading = SPEED)]
    pub itl: Duration,
    /// Time added between tokens for each other request in the batch
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = time, help_heading = SPEED)]
    pub itl_growth: Duration,
    /// Requests served at once; the rest wait in order of arrival
    #[arg(long, value_name = "N", default_value = "64", help_heading = SPEED)]
    pub batch: NonZeroU32,
    /// Requests that may wait; more get 503 [default: no limit]
    #[arg(long, value_name = "N", help_heading = SPEED)]
    pub queue: Option<u32>,
    /// Vary the time of each token by up to this share, either way
    #[arg(long, value_name = "SHARE", default_value = "0%", value_parser = share, help_heading = SPEED)]
    pub jitter: f64,
    /// Seed of the jitter, and of random routing
    #[arg(long, value_name = "N", default_value = "0", help_heading = SPEED)]
    pub seed: u64,
    /// Delay each request by this much, outside the timings that the server reports
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = time, help_heading = SPEED)]
    pub network_delay: Duration,
    /// How the server reports its own timings
    #[arg(long, value_name = "STYLE", default_value = "vllm", help_heading = SPEED)]
    pub timings: Timings,

    /// Replicas, each with its own batch, queue and cache, and named in the x-backend header
    /// [default: one, with no name]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256), conflicts_with = "backends", help_heading = CACHE)]
    pub replicas: Option<u16>,
    /// How each request's replica is chosen
    #[arg(long, value_name = "POLICY", default_value = "round-robin", help_heading = CACHE)]
    pub routing: Routing,
    /// The request header that `--routing session` reads
    #[arg(long, value_name = "NAME", default_value = "x-session-id", help_heading = CACHE)]
    pub session_header: HeaderName,
    /// Size of each replica's prefix cache; 0 turns it off
    #[arg(long, value_name = "WORDS", default_value = "1000000", help_heading = CACHE)]
    pub prefix_cache: usize,
    /// Drop cached text that no request has used for this long [default: keep it]
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = CACHE)]
    pub cache_lifetime: Option<Duration>,
    /// The cache holds whole blocks of this size, a multiple of 16
    #[arg(long, value_name = "WORDS", default_value = "16", value_parser = block, help_heading = CACHE)]
    pub cache_block: usize,
    /// A shorter prefix than this is never read from the cache
    #[arg(long, value_name = "TOKENS", default_value = "0", help_heading = CACHE)]
    pub cache_minimum: u64,
    /// Report no cached tokens, though the cache still works
    #[arg(long, help_heading = CACHE)]
    pub hide_cached_tokens: bool,

    /// A model to serve, repeatable; others get 404 [default: any]
    #[arg(long = "model", value_name = "NAME", help_heading = MODEL)]
    pub models: Vec<String>,
    /// Prompt tokens counted for each word
    #[arg(long, value_name = "RATIO", default_value = "1", value_parser = ratio, help_heading = MODEL)]
    pub tokens_per_word: f64,
    /// Tokens that the chat template adds to each prompt
    #[arg(long, value_name = "TOKENS", default_value = "0", help_heading = MODEL)]
    pub template_tokens: u32,
    /// Longest prompt; longer ones get 400
    #[arg(long, value_name = "TOKENS", help_heading = MODEL)]
    pub context: Option<u64>,
    /// Cut a longer prompt silently, in place of the 400
    #[arg(long, requires = "context", help_heading = MODEL)]
    pub cut_prompts: bool,
    /// Length of a reply to a request that sets no limit
    #[arg(long, value_name = "TOKENS", default_value = "256", help_heading = MODEL)]
    pub default_output: u32,
    /// Stop naturally after this many tokens, unless the request sets ignore_eos
    #[arg(long, value_name = "TOKENS", help_heading = MODEL)]
    pub stop_after: Option<u32>,
    /// Reason for this many tokens before answering; they count toward the output limit
    #[arg(long, value_name = "TOKENS", default_value = "0", help_heading = MODEL)]
    pub reasoning_tokens: u32,
    /// Tokens in each streamed event after the first, which has one
    #[arg(long, value_name = "N", default_value = "1", help_heading = MODEL)]
    pub tokens_per_event: NonZeroU32,
    /// Answer 400 to a field outside OpenAI's chat schema, an empty message, or a tool call that comes back wrong
    #[arg(long, help_heading = MODEL)]
    pub strict: bool,
    /// The output-limit field that chat honours; it ignores the other
    #[arg(long, value_name = "FIELD", default_value = "either", help_heading = MODEL)]
    pub limit_field: LimitField,
    /// Answer 400 to the other output-limit field
    #[arg(long, help_heading = MODEL)]
    pub reject_other_limit: bool,

    /// A made-up key to accept, repeatable; others get 401 [default: no key needed]
    #[arg(long = "api-key", value_name = "KEY", help_heading = LIMITS)]
    pub api_keys: Vec<String>,
    /// Requests allowed in each window; more get 429
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    pub request_limit: Option<u64>,
    /// Prompt and output tokens allowed in each window; more get 429
    #[arg(long, value_name = "TOKENS", help_heading = LIMITS)]
    pub token_limit: Option<u64>,
    /// The window of those two limits
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = time, help_heading = LIMITS)]
    pub limit_window: Duration,
    /// Refuse every request once this many tokens are billed
    #[arg(long, value_name = "TOKENS", help_heading = LIMITS)]
    pub quota: Option<u64>,

    #[arg(long = "fault", value_name = "KIND=SHARE", help = fault::help(), help_heading = FAULTS)]
    pub faults: Vec<FaultRule>,
    /// Tokens sent before a fault in the middle of a reply
    #[arg(long, value_name = "TOKENS", default_value = "2", help_heading = FAULTS)]
    pub fault_after: u32,
    /// Carry on after a stall of this long [default: stall until the client leaves]
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = FAULTS)]
    pub stall: Option<Duration>,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timings {
    /// A `metrics` object beside the usage
    Vllm,
    /// A `timings` object beside the usage
    Llamacpp,
    /// A response header, so headers wait for the first token
    Header,
    /// Not at all, in any API
    None,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// Each in turn
    RoundRobin,
    /// Any, by chance
    Random,
    /// The one with the fewest requests running or waiting
    LeastBusy,
    /// By a hash of the session header; requests without it take turns
    Session,
    /// The one that has most of the prompt cached, if that is a third of it; else the least busy
    Prefix,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitField {
    Either,
    #[value(name = "max_tokens")]
    MaxTokens,
    #[value(name = "max_completion_tokens")]
    MaxCompletionTokens,
}

impl Default for Settings {
    fn default() -> Self {
        let no_options = Self::augment_args(Command::new("sim")).get_matches_from(["sim"]);
        Self::from_arg_matches(&no_options).expect("every option has a valid default")
    }
}

impl Settings {
    /// The defaults, on a free loopback port.
    pub fn on_free_port() -> Self {
        Self { listen: ([127, 0, 0, 1], 0).into(), ..Self::default() }
    }

    /// A server on a free loopback port that answers with no delay.
    pub fn instant() -> Self {
        let none = Duration::ZERO;
        Self { ttft: none, prefill: none, itl: none, ..Self::on_free_port() }
    }

    pub(crate) fn replica_count(&self) -> usize {
        self.replicas.map_or(1, usize::from)
    }

    pub(crate) fn tokens_in(&self, words: usize) -> u64 {
        (words as f64 * self.tokens_per_word).round() as u64
    }
}
