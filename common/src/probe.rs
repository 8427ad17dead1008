//! The probes: the requests that a run sends first, to learn whether its load may start.

use crate::RequestTypeId;
use crate::plan::{Input, Pacing, Plan};

/// A probe's output limit, unless the request itself sets a floor above it.
pub const PROBE_TOKENS: u32 = 16;
pub const SHORT_PROBE_TOKENS: u32 = 24;
pub const LONG_PROBE_TOKENS: u32 = 264;
const LONGEST_PROBE_TOKENS: u32 = 8192;

/// In the order in which they are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probe {
    /// Unstreamed types are first asked to stream, so that a reply past its limit can be cut.
    Streamed,
    /// A short synthetic prompt finds a wrong URL, model or key, and an ignored output limit.
    Short,
    /// A longer one shows how the server counts words.
    Long,
    /// A prompt like the type's real ones shows what the server adds to those.
    Own,
}

impl Probe {
    pub const ALL: [Self; 4] = [Self::Streamed, Self::Short, Self::Long, Self::Own];

    /// The length of its synthetic prompt.
    pub fn input_tokens(self, plan: &Plan) -> Option<u32> {
        match self {
            Self::Streamed | Self::Short => Some(SHORT_PROBE_TOKENS),
            Self::Long => Some(long_probe_tokens(plan)),
            Self::Own => None,
        }
    }

    /// The types that get this probe. None, if the plan has no use for it.
    pub fn request_types(self, plan: &Plan) -> Vec<RequestTypeId> {
        let (all, is_capped) = (RequestTypeId::of(&plan.requests), plan.max_spend.is_some());
        match self {
            _ if plan.cold_start => Vec::new(),
            Self::Streamed if is_capped && plan.endpoints.iter().any(|one| one.can_stream()) => {
                first_of_each_route(plan, all.filter(|&id| !plan.requests[id].stream))
            }
            Self::Short => first_of_each_route(plan, all),
            Self::Long if is_capped || needs_a_word_count(plan) => vec![RequestTypeId(0)],
            Self::Own if is_capped => all.collect(),
            _ => Vec::new(),
        }
    }
}

/// A few hundred words show a server's count only to a few percent, and that error would be in every
/// recorded prompt. A third of their mean length costs little beside them, and fits where they do.
fn long_probe_tokens(plan: &Plan) -> u32 {
    let corpus = plan.load.sessions.as_ref().map(|it| it.corpus).unwrap_or_default();
    let third = corpus.input_tokens / corpus.calls.max(1) / 3;
    third.clamp(LONG_PROBE_TOKENS.into(), LONGEST_PROBE_TOKENS.into()) as u32
}

/// The first type with each model, key and set of headers.
fn first_of_each_route(
    plan: &Plan,
    types: impl Iterator<Item = RequestTypeId>,
) -> Vec<RequestTypeId> {
    let route = |id: RequestTypeId| {
        let request = &plan.requests[id];
        (&request.model, &request.credentials, &request.headers)
    };
    let mut firsts = Vec::new();
    for id in types {
        if firsts.iter().all(|&earlier| route(earlier) != route(id)) {
            firsts.push(id);
        }
    }
    firsts
}

/// Whether prompts are generated to a length with no tokenizer to measure them.
fn needs_a_word_count(plan: &Plan) -> bool {
    let has_lengths = plan.requests.iter().any(|one| matches!(one.input, Input::Synthetic(_)))
        || matches!(plan.load.shape.pacing, Pacing::Trace { .. });
    has_lengths && plan.tokenizer.is_none()
}
