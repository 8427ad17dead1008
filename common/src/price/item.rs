//! What a request can be billed for besides plain text, and the errors that name its rate.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::{Money, RateName, Usage};

/// The tokens that need a rate of their own. Each name is the rate's key in a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TokenKind {
    CacheWrite,
    #[strum(serialize = "cache_write_1h")]
    CacheWrite1h,
    #[strum(serialize = "cache_write_12h")]
    CacheWrite12h,
    AudioInput,
    AudioOutput,
    ImageOutput,
}

impl TokenKind {
    pub const ALL: [Self; 6] = [
        Self::CacheWrite,
        Self::CacheWrite1h,
        Self::CacheWrite12h,
        Self::AudioInput,
        Self::AudioOutput,
        Self::ImageOutput,
    ];

    /// Writes to a cache with this lifetime, such as `5m`. An unknown one gives the name to price.
    pub fn of_cache_lifetime(lifetime: &str) -> Result<Self, RateName> {
        match lifetime {
            "5m" | "300s" | "30m" => Ok(Self::CacheWrite),
            "1h" | "60m" | "3600s" => Ok(Self::CacheWrite1h),
            "12h" => Ok(Self::CacheWrite12h),
            other => Err(RateName::new(&format!("cache_write_{other}"))),
        }
    }

    pub fn name(self) -> RateName {
        RateName::new(self.into())
    }

    pub(super) fn is_output(self) -> bool {
        matches!(self, Self::AudioOutput | Self::ImageOutput)
    }

    pub(super) fn count(self, usage: &Usage) -> u64 {
        match self {
            Self::CacheWrite => {
                let longer = usage.cache_write_1h.saturating_add(usage.cache_write_12h);
                usage.cache_write.saturating_sub(longer)
            }
            Self::CacheWrite1h => usage.cache_write_1h,
            Self::CacheWrite12h => usage.cache_write_12h,
            Self::AudioInput => usage.audio_input,
            Self::AudioOutput => usage.audio_output,
            Self::ImageOutput => usage.image_output,
        }
    }
}

/// Input that most models bill as plain tokens, and some by the piece or the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Media {
    Image,
    Audio,
    Video,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LineItem {
    Service(RateName),
    Tokens(TokenKind),
    Media(Media),
    PaidTool,
}

impl LineItem {
    pub(super) fn in_usage(usage: &Usage) -> impl Iterator<Item = Self> {
        let kinds = TokenKind::ALL.into_iter().filter(|kind| kind.count(usage) > 0);
        let services = usage.service.names().map(Self::Service);
        services
            .chain(kinds.map(Self::Tokens))
            .chain(usage.used_paid_tool.then_some(Self::PaidTool))
    }

    /// The name of its rate, as `price.allow` takes it.
    pub fn name(self) -> Option<RateName> {
        match self {
            Self::Service(name) => Some(name),
            Self::Tokens(kind) => Some(kind.name()),
            Self::Media(_) | Self::PaidTool => None,
        }
    }

    fn remedy(self) -> String {
        match self {
            Self::Service(name) => {
                format!("add price.multipliers.{name}, the factor by which it changes the rates")
            }
            Self::Tokens(kind) => format!("add price.{kind}, in US dollars per million tokens"),
            Self::Media(_) => {
                "state price.input and price.per_request in place of the price file".into()
            }
            Self::PaidTool => {
                "add price.per_request, the most in US dollars that tools add to one request".into()
            }
        }
    }
}

impl fmt::Display for LineItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(name) => write!(f, "\"{name}\" service"),
            Self::Tokens(kind) => write!(f, "{kind} tokens"),
            Self::Media(media) => write!(f, "{media} input"),
            Self::PaidTool => f.write_str("a paid tool of the server's"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PriceError {
    #[error("the price has no rate for {0}: {remedy}", remedy = .0.remedy())]
    NoRate(LineItem),
    #[error(
        "the price file has a dearer rate for {0}, which the profile does not ask for: \
         add \"{1}\" to price.allow"
    )]
    Unreserved(LineItem, RateName),
    #[error(
        "the server says that a reply cost {stated}, where the price gives {by_rates}: \
         raise price.input and price.output, or add price.per_request"
    )]
    Dearer { stated: Money, by_rates: Money },
}
