//! How many streams to put on an HTTP/2 connection. reqwest does not tell the server's own limit.

/// Below the 100 that HTTP/2 advises servers to allow.
const MAX_STREAMS: usize = 64;

/// Each method takes the number of streams that were already on the connection.
#[derive(Clone, Copy)]
pub struct StreamLimit {
    /// With this many, a stream has had to wait.
    held_back_at: usize,
    /// With this many, one was refused. That may have been for another reason than their number.
    refused_at: Option<usize>,
    /// A connection has served this many at once.
    served: usize,
}

impl StreamLimit {
    pub fn new() -> Self {
        Self { held_back_at: MAX_STREAMS, refused_at: None, served: 1 }
    }

    pub fn get(self) -> usize {
        self.refused_at.unwrap_or(usize::MAX).min(self.held_back_at).max(1)
    }

    pub fn after_wait(self, ahead: usize) -> Self {
        Self { held_back_at: self.held_back_at.min(ahead), ..self }
    }

    pub fn after_refusal(self, ahead: usize) -> Self {
        let is_explained = ahead >= self.served;
        let refused_at = self.refused_at.into_iter().chain(is_explained.then_some(ahead)).min();
        Self { refused_at, ..self }
    }

    pub fn after_response(self, ahead: usize) -> Self {
        let refused_at = self.refused_at.filter(|&refused_at| ahead < refused_at);
        Self { refused_at, served: self.served.max(ahead + 1), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_lowers_the_limit_only_while_no_deeper_stream_has_been_served() {
        let refused = StreamLimit::new().after_refusal(9).after_refusal(4).after_response(3);
        assert_eq!(refused.get(), 4);
        let disproved = refused.after_response(12);
        assert_eq!(disproved.get(), 64);
        assert_eq!(disproved.after_refusal(12).get(), 64);
        assert_eq!(StreamLimit::new().after_refusal(0).get(), 64);
    }

    #[test]
    fn a_wait_lowers_it_for_good() {
        assert_eq!(StreamLimit::new().after_wait(4).after_response(12).get(), 4);
    }
}
