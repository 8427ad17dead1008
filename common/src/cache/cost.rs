//! What a miss costs.

use crate::{Money, TokenPrice, Usage};

/// What a reply would have saved if `tokens` more of its prompt had been hits. Where a provider
/// bills for cache writes, they were written again.
pub fn cost_of_losing(tokens: u64, usage: Usage, price: &TokenPrice) -> Money {
    let usage = Usage { stated_cost: None, ..usage };
    let cache_write = usage.cache_write.saturating_sub(tokens);
    let cache_write_12h = usage.cache_write_12h.min(cache_write);
    let ideal = Usage {
        cached: usage.cached.saturating_add(tokens),
        cache_write,
        cache_write_12h,
        cache_write_1h: usage.cache_write_1h.min(cache_write - cache_write_12h),
        ..usage
    };
    price.cost(&usage) - price.cost(&ideal)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rates;

    #[test]
    fn a_lost_token_costs_its_own_rate_less_that_of_a_hit() {
        let flat = Rates::flat(Money(100), Money(500));
        let base = Rates { cached: Money(10), cache_write: Some(Money(125)), ..flat };
        let price = TokenPrice { base, ..TokenPrice::default() };
        let usage = Usage { input: 1500, cached: 200, output: 50, ..Usage::default() };
        assert_eq!(cost_of_losing(1000, usage, &price), Money(90_000));
        assert_eq!(
            cost_of_losing(1000, Usage { cache_write: 1300, ..usage }, &price),
            Money(115_000)
        );
    }
}
