//! The ways of serving a request that change the price of all its tokens.

use std::fmt;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

/// A name such as `priority` or `us`. It is too short and plain to carry a key or control a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RateName(ArrayString<24>);

impl RateName {
    /// `None` unless it is up to 24 letters, digits, hyphens and underscores. Case is ignored.
    pub fn parse(text: &str) -> Option<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let mut name = ArrayString::from(text).ok()?;
        name.make_ascii_lowercase();
        (!text.is_empty() && text.bytes().all(is_plain)).then_some(Self(name))
    }

    /// Text that is no valid name becomes `unknown`.
    pub fn new(text: &str) -> Self {
        Self::parse(text).unwrap_or_else(|| Self::new("unknown"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RateName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

const STANDARD: &str = "standard";

/// Each part is `None` where the request or reply does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub tier: Option<RateName>,
    pub speed: Option<RateName>,
    /// Where inference runs.
    pub geo: Option<RateName>,
    /// Anything else that has no rate of its own, such as a fallback to another model.
    pub other: Option<RateName>,
}

impl Service {
    /// Gives one name to what providers spell in several ways.
    pub fn named(tier: Option<&str>, speed: Option<&str>, geo: Option<&str>) -> Self {
        let name = |text: Option<&str>, fast: &str| {
            let text = text?.trim().to_ascii_lowercase();
            let text = text.trim_start_matches("service_tier_").trim_start_matches("on_demand_");
            match text {
                "" | "auto" | "unspecified" | "traffic_type_unspecified" => None,
                "default" | "standard_only" | "on_demand" | "global" | "not_available" => {
                    Some(RateName::new(STANDARD))
                }
                "fast" => Some(RateName::new(fast)),
                text => Some(RateName::new(text)),
            }
        };
        // OpenAI's "fast" tier is its priority tier. Anthropic's "fast" speed is a multiplier.
        Self {
            tier: name(tier, "priority"),
            speed: name(speed, "fast"),
            geo: name(geo, "fast"),
            other: None,
        }
    }

    /// Takes from `fallback` what this does not say.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            tier: self.tier.or(fallback.tier),
            speed: self.speed.or(fallback.speed),
            geo: self.geo.or(fallback.geo),
            other: self.other.or(fallback.other),
        }
    }

    /// The parts that are not standard.
    pub fn names(self) -> impl Iterator<Item = RateName> {
        let parts = [self.tier, self.speed, self.geo, self.other];
        parts.into_iter().flatten().filter(|name| name.as_str() != STANDARD)
    }

    /// What a request's or a response's header says, if it is one of those that name a service.
    pub fn in_header(name: &str, value: &str) -> Self {
        let ends_with = |end: &str| {
            let start = name.len().checked_sub(end.len());
            start.is_some_and(|start| name.as_bytes()[start..].eq_ignore_ascii_case(end.as_bytes()))
        };
        let is_tier = ends_with("service-tier") || ends_with("llm-shared-request-type");
        let is_speed = ends_with("performanceconfig-latency");
        Self::named(is_tier.then_some(value), is_speed.then_some(value), None)
    }
}
