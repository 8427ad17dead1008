//! What a request cost, from its reply.

use common::{
    BYTES_PER_TOKEN, Cost, Ending, ErrorKind, Money, Quote, Reply, Tariff, TokenBound, Usage,
};

use super::figures::{Observation, credible_usage, succeeded};

/// An event with more text than this holds several tokens.
const MAX_BYTES_PER_SINGLE_TOKEN_EVENT: u64 = 2 * BYTES_PER_TOKEN;

#[derive(Debug, PartialEq)]
pub struct Charge {
    /// `None` where tokens have no price.
    pub cost: Option<Cost>,
    /// It may have been billed, and we did not see for what.
    pub lacks_usage: bool,
    /// Output past the limit.
    pub overrun_tokens: u64,
    /// What it cost past its worst case, other than for input that the server added.
    pub overrun: Money,
}

/// The usage of a reply that ended properly and counted both its input and its output. A broken
/// stream's usage may be from its start.
pub fn final_usage(reply: &Reply) -> Option<Usage> {
    credible_usage(reply).filter(|usage| succeeded(reply) && usage.input > 0)
}

impl Charge {
    /// `reserved` is the quote's worst case, and whatever was added to it in flight.
    pub fn of(tariff: &Tariff, quote: &Quote, reserved: Money, observation: &Observation) -> Self {
        let reply = &observation.reply;
        let billed = final_usage(reply);
        let usage = billed.unwrap_or_else(|| estimated_usage(quote, observation));
        let was_cut = reply.failure().is_some_and(|failure| failure.kind == ErrorKind::Overrun);
        let overrun_tokens = usage.output.saturating_sub(quote.bound.output).max(was_cut.into());
        let cost = tariff.price().map(|price| match billed {
            _ if reply.is_free() => Cost::default(),
            Some(usage) => Cost::billed(price.cost(&usage)),
            None => Cost::estimated(price.cost(&usage), reserved),
        });
        let with_its_input =
            TokenBound { input: quote.bound.input.max(usage.input), ..quote.bound };
        let allowed = reserved.max(tariff.worst_case(with_its_input));
        let mut overrun = cost.unwrap_or_default().spend() - allowed;
        if was_cut {
            overrun = overrun
                .max(tariff.worst_case_of_tokens(TokenBound { input: 0, output: overrun_tokens }));
        }
        let lacks_usage = billed.is_none() && !reply.is_free() && reserved > Money::ZERO;
        Self { cost, lacks_usage, overrun_tokens, overrun }
    }
}

/// From whatever did come. A failure with no text and no usage is estimated at nothing.
fn estimated_usage(quote: &Quote, observation: &Observation) -> Usage {
    let reply = &observation.reply;
    let events = reply.text_times.len() as u64;
    let by_text = match reply.ending {
        Ending::Truncated => quote.bound.output,
        _ if reply.text_bytes <= events * MAX_BYTES_PER_SINGLE_TOKEN_EVENT => events,
        _ => reply.text_bytes / BYTES_PER_TOKEN,
    };
    let by_text = by_text.min(quote.bound.output);
    let counted = credible_usage(reply).or(observation.tokenized);
    let usage = counted.unwrap_or_default();
    Usage {
        input: match usage.input {
            0 if succeeded(reply) || events > 0 => quote.likely.input,
            input => input,
        },
        output: match counted {
            Some(usage) if succeeded(reply) => usage.output,
            _ => usage.output.max(by_text),
        },
        ..usage
    }
}

#[cfg(test)]
mod tests {
    use common::plan::{Endpoint, Plan, RequestType};
    use common::{
        EndpointId, Failure, Micros, Observed, Price, Rates, RequestTypeId, Size, TokenPrice,
        TurnSize,
    };

    use super::*;

    /// 100 tokens in and 1,000 out, at 1 and 10 each.
    const WORST_CASE: u64 = 125 + 16 + 2 * 10 + 10 * 1000;

    fn charge(reply: Reply) -> Charge {
        let mut endpoint = Endpoint::default();
        let price = TokenPrice { base: Rates::flat(Money(1), Money(10)), ..TokenPrice::default() };
        endpoint.default_target.price = Some(Price::Tokens(price));
        let (endpoints, requests) = (vec![endpoint], vec![RequestType::default()]);
        let plan = Plan { endpoints, requests, ..Plan::default() };
        let tariff = Tariff::new(&plan, EndpointId(0), "", RequestTypeId(0));
        let turn = TurnSize {
            input: Size::of_synthetic(100),
            replies: 1,
            output_tokens: 1000,
            ..TurnSize::default()
        };
        let observed = Observed { tokens_per_word: Some(1.0), added_tokens: Some(10) };
        let quote = tariff.quote(&turn, observed);
        assert_eq!(quote.worst_case, Money(WORST_CASE));
        Charge::of(
            &tariff,
            &quote,
            quote.worst_case,
            &Observation { reply, ..Observation::default() },
        )
    }

    fn amounts(reply: Reply) -> [u64; 3] {
        let cost = charge(reply).cost.unwrap();
        [cost.billed.0, cost.estimated.0, cost.unconfirmed.0]
    }

    fn text(events: usize, text_bytes: u64) -> Reply {
        Reply { text_times: vec![Micros(1); events], text_bytes, ..Reply::default() }
    }

    fn with_usage(input: u64, output: u64) -> Reply {
        Reply { usage: Some(Usage { input, output, ..Usage::default() }), ..text(20, 80) }
    }

    fn failed(kind: ErrorKind, status: u16, reply: Reply) -> Reply {
        let ending = Ending::Failed(Failure { kind, message: String::new() });
        Reply { ending, status: Some(status), ..reply }
    }

    #[test]
    fn a_reply_without_usage_is_estimated_and_the_rest_of_its_worst_case_is_unconfirmed() {
        assert_eq!(amounts(with_usage(110, 20)), [310, 0, 0]);
        assert_eq!(amounts(text(20, 120)), [0, 300, WORST_CASE - 300]);
        assert_eq!(amounts(text(1, 80)), [0, 300, WORST_CASE - 300]);
        assert_eq!(amounts(Reply { ending: Ending::Truncated, ..text(20, 80) })[1], 10_100);
        let cut = failed(ErrorKind::CutStream, 200, with_usage(110, 1));
        assert_eq!(amounts(cut), [0, 310, WORST_CASE - 310]);
    }

    #[test]
    fn only_a_refusal_before_any_generation_is_free() {
        let of_status = |status| amounts(failed(ErrorKind::ServerError, status, Reply::default()));
        for status in [400, 401, 402, 404, 413, 422, 429, 503, 529] {
            assert_eq!(of_status(status), [0, 0, 0], "{status}");
        }
        for status in [408, 499, 500, 502, 504] {
            assert_eq!(of_status(status), [0, 0, WORST_CASE], "{status}");
        }
    }

    #[test]
    fn output_past_the_limit_is_an_overrun_and_added_input_is_not() {
        assert_eq!(charge(with_usage(20_000, 1000)).overrun, Money::ZERO);
        let overrun = charge(with_usage(161, 1005));
        assert_eq!((overrun.overrun_tokens, overrun.overrun), (5, Money(50)));
    }
}
