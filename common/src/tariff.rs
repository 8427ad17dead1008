//! The most that a request can cost. The estimate and a worker's admission both ask here.

use crate::plan::{Images, JsonObject, Plan, merge, reply_count};
use crate::{EndpointId, Money, Price, RequestTypeId, Size, TokenBound, TokenPrice, TurnSize};

/// A little more than a synthetic word takes, with its space and its share of full stops.
pub const BYTES_PER_WORD: f64 = 6.5;
/// A generous chat template.
pub const ASSUMED_ADDED_TOKENS: u32 = 128;
/// What a server has been seen to add to a prompt is reserved this many times over.
pub const ADDED_TOKENS_MARGIN: u64 = 2;
/// Generated text, ours or the model's, may come to this much more than its stated length.
const LENGTH_MARGIN: f64 = 1.25;
/// A server that counts more has no whole words in its vocabulary.
const MAX_TOKENS_PER_WORD: f64 = 2.0;
const LIKELY_PIXELS_PER_TOKEN: u64 = 750;
/// Models that never scale an image down spend a token on each 14 by 14 patch, at most.
const MIN_PIXELS_PER_TOKEN: u64 = 14 * 14;
/// Some models bill a fixed amount, however small the image.
const MIN_IMAGE_TOKENS: u64 = 2560;

/// What replies have shown of how a server counts one type of request. Nothing, by default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Observed {
    /// For synthetic text, on the model of the plan's first request type.
    pub tokens_per_word: Option<f64>,
    /// The most that it has added to a prompt: its template, images, retrieved text.
    pub added_tokens: Option<u32>,
}

/// What one request is expected to use, and the most that it can.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quote {
    /// If each reply runs to its limit.
    pub likely: TokenBound,
    /// The range that the prompt itself lies in, without what the server adds.
    pub min_prompt_tokens: u64,
    pub max_prompt_tokens: u64,
    pub bound: TokenBound,
    /// Zero where tokens have no price.
    pub worst_case: Money,
}

/// One type of request on one endpoint, from one region.
pub struct Tariff {
    price: Option<TokenPrice>,
    /// What each request carries besides its conversation.
    fixed: Size,
    /// How many times a custom API's template holds the prompt.
    copies: u64,
    images: Option<Images>,
    replies: u64,
    min_output_tokens: u32,
    has_probed_model: bool,
    has_tokenizer: bool,
}

impl Tariff {
    pub fn new(plan: &Plan, at: EndpointId, region: &str, request_type: RequestTypeId) -> Self {
        let (endpoint, request) = (&plan.endpoints[at], &plan.requests[request_type]);
        let capabilities = endpoint.api.capabilities();
        let template = endpoint.custom.as_ref().map(|custom| &custom.template);
        let mut fields: JsonObject =
            template.and_then(|template| template.as_object()).cloned().unwrap_or_default();
        for extra in [&endpoint.body, &request.body] {
            merge(&mut fields, extra, |_| false);
        }
        let text = template.map(ToString::to_string).unwrap_or_default();
        let uses = |placeholder| text.matches(placeholder).count() as u64;
        let bodies = [&endpoint.body, &request.body].map(Size::of_fields);
        let system = request.system.as_deref().map(Size::of_message);
        Self {
            price: plan.price(at, region, request_type).and_then(Price::of_tokens).cloned(),
            fixed: bodies.into_iter().chain(system).chain(template.map(Size::of_json)).sum(),
            copies: (uses("{{prompt}}") + uses("{{messages}}")).max(uses("{{system}}")).max(1),
            images: request.images,
            replies: if capabilities.has_output { reply_count(&fields) } else { 0 },
            min_output_tokens: capabilities.min_output_tokens,
            has_probed_model: request.model == plan.requests[0].model,
            has_tokenizer: plan.tokenizer.is_some(),
        }
    }

    pub fn price(&self) -> Option<&TokenPrice> {
        self.price.as_ref()
    }

    /// The output limit that is really sent for one reply.
    pub fn output_limit(&self, asked: u32) -> u32 {
        asked.max(self.min_output_tokens)
    }

    pub fn quote(&self, turn: &TurnSize, observed: Observed) -> Quote {
        let prompt = self.fixed + turn.input + turn.extras;
        let limit = u64::from(self.output_limit(turn.output_tokens));
        let output = limit.saturating_mul(self.replies).saturating_mul(turn.replies);
        let max_prompt_tokens = self.max_tokens(prompt, observed) * self.copies;
        let added = observed.added_tokens.unwrap_or_else(|| self.assumed_added_tokens());
        let bound = TokenBound { input: max_prompt_tokens + reserve_for(added), output };
        let in_images = self.image_tokens(|pixels| pixels.div_ceil(LIKELY_PIXELS_PER_TOKEN));
        let input = prompt.likely_tokens() * self.copies + in_images;
        Quote {
            likely: TokenBound { input, output },
            min_prompt_tokens: prompt.min_tokens(),
            max_prompt_tokens,
            bound,
            worst_case: self.worst_case(bound),
        }
    }

    pub fn worst_case(&self, bound: TokenBound) -> Money {
        self.price.as_ref().map_or(Money::ZERO, |price| price.worst_case(bound))
    }

    /// What a request's worst case grows by when the server is seen to add this many more tokens.
    pub fn worst_case_of_adding(&self, tokens: u32) -> Money {
        self.worst_case_of_tokens(TokenBound { input: reserve_for(tokens), output: 0 })
    }

    /// Without the fee for the request that they belong to.
    pub fn worst_case_of_tokens(&self, tokens: TokenBound) -> Money {
        self.worst_case(tokens) - self.worst_case(TokenBound::default())
    }

    /// Until a reply has shown what the server adds.
    pub fn assumed_added_tokens(&self) -> u32 {
        let in_images =
            self.image_tokens(|pixels| (pixels / MIN_PIXELS_PER_TOKEN).max(MIN_IMAGE_TOKENS));
        ASSUMED_ADDED_TOKENS
            .saturating_add((in_images / ADDED_TOKENS_MARGIN).try_into().unwrap_or(u32::MAX))
    }

    fn image_tokens(&self, of_pixels: impl Fn(u64) -> u64) -> u64 {
        self.images.map_or(0, |images| {
            u64::from(images.count) * of_pixels(u64::from(images.width) * u64::from(images.height))
        })
    }

    /// No tokenizer makes more than one token of a byte. The probe can show that it makes fewer.
    fn max_tokens(&self, prompt: Size, observed: Observed) -> u64 {
        let per_word = observed.tokens_per_word.filter(|_| self.has_probed_model);
        let per_synthetic_token = match per_word {
            None => BYTES_PER_WORD,
            // Then prompts are as long as that tokenizer says, and the server's may be another.
            Some(per_word) if self.has_tokenizer => LENGTH_MARGIN * per_word.max(1.0),
            Some(_) => LENGTH_MARGIN,
        };
        let generated = prompt.synthetic_tokens as f64 * per_synthetic_token
            + prompt.reply_tokens as f64 * LENGTH_MARGIN;
        let has_words = per_word.is_some_and(|per_word| per_word <= MAX_TOKENS_PER_WORD);
        let text = if has_words { prompt.text_pieces } else { prompt.text_bytes };
        generated.ceil() as u64 + text + prompt.spare_tokens
    }
}

fn reserve_for(added_tokens: u32) -> u64 {
    u64::from(added_tokens) * ADDED_TOKENS_MARGIN
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::{Api, CustomApi, Endpoint, RequestType};

    const PROBED: Observed = Observed { tokens_per_word: Some(1.1), added_tokens: Some(10) };

    fn plan() -> Plan {
        let (endpoints, requests) = (vec![Endpoint::default()], vec![RequestType::default(); 2]);
        Plan { endpoints, requests, ..Plan::default() }
    }

    fn bound(plan: &Plan, input: Size, observed: Observed) -> (u64, u64) {
        let tariff = Tariff::new(plan, EndpointId(0), "", RequestTypeId(1));
        let turn = TurnSize { input, replies: 1, output_tokens: 10, ..TurnSize::default() };
        let TokenBound { input, output } = tariff.quote(&turn, observed).bound;
        (input, output)
    }

    #[test]
    fn only_a_probe_of_the_same_model_lowers_the_bound_from_a_token_a_byte() {
        let (mut plan, text) = (plan(), Size::of_message("the refund policy"));
        assert_eq!(bound(&plan, text, Observed::default()), (17 + 16 + 256, 10));
        assert_eq!(bound(&plan, text, PROBED), (10 + 16 + 20, 10));
        assert_eq!(bound(&plan, Size::of_synthetic(100), PROBED).0, 125 + 16 + 20);
        let by_bytes = Observed { tokens_per_word: Some(5.9), ..PROBED };
        assert_eq!(bound(&plan, text, by_bytes).0, 17 + 16 + 20);
        plan.requests[1].model = Some("another".into());
        assert_eq!(bound(&plan, Size::of_synthetic(100), PROBED).0, 650 + 16 + 20);
    }

    #[test]
    fn a_small_image_is_assumed_to_be_dear_until_one_has_been_billed() {
        let mut plan = plan();
        plan.requests[1].images = Some(Images { count: 2, width: 32, height: 32 });
        assert_eq!(bound(&plan, Size::default(), Observed::default()).0, 256 + 2 * 2560);
        let billed = Observed { added_tokens: Some(180), ..PROBED };
        assert_eq!(bound(&plan, Size::default(), billed).0, 360);
    }

    #[test]
    fn every_reply_and_every_copy_of_the_prompt_is_counted() {
        let mut plan = plan();
        plan.endpoints[0].body.insert("n".into(), "3".into());
        assert_eq!(bound(&plan, Size::default(), PROBED).1, 30);
        plan.endpoints[0].api = Api::OpenaiResponses;
        assert_eq!(bound(&plan, Size::default(), PROBED).1, 48);
        plan.endpoints[0].api = Api::OpenaiEmbeddings;
        assert_eq!(bound(&plan, Size::default(), PROBED).1, 0);

        let template = json!({"question": "{{prompt}}", "search": "{{prompt}}"});
        plan.endpoints[0].custom = Some(CustomApi { template, ..CustomApi::default() });
        assert!(bound(&plan, Size::of_synthetic(1000), PROBED).0 > 2500);
    }
}
