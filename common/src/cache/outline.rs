//! A prompt as the pieces that other prompts may have too, and their size by the server's count.

/// Of one prompt, in its record.
const MAX_SHARED_SEGMENTS: usize = 64;

/// A piece of a prompt. After equal pieces, two with the same id are equal as far as both go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub id: u64,
    /// Roughly in tokens, erring low.
    pub length: u64,
    /// Other sessions may have it too. No such segment follows one of the session's own.
    pub is_shared: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outline {
    pub segments: Vec<Segment>,
    /// The length of what follows them, which no other prompt has.
    pub rest: u64,
    /// It may hold images or files, whose tokens those lengths leave out.
    pub has_media: bool,
}

impl Outline {
    fn length(&self) -> u64 {
        self.segments.iter().fold(self.rest, |sum, segment| sum.saturating_add(segment.length))
    }

    /// The same prompt, with only the segments that other workers may have sent too, if it has any.
    pub fn shared_start(mut self) -> Option<Self> {
        let (length, shared) = (self.length(), self.segments.partition_point(|it| it.is_shared));
        self.segments.truncate(shared.min(MAX_SHARED_SEGMENTS));
        self.rest += length - self.length();
        (shared > 0).then_some(self)
    }
}

/// A whole prompt's length in its outline, beside the tokens that the server counted for it.
#[derive(Clone, Copy, Debug)]
pub struct Measure {
    pub length: u64,
    pub tokens: u64,
    has_media: bool,
}

/// A prefix, in the server's tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct PrefixSize {
    pub likely: u64,
    pub least: u64,
}

impl Measure {
    pub fn of(outline: &Outline, tokens: u64) -> Self {
        Self { length: outline.length(), tokens, has_media: outline.has_media }
    }

    /// The size of the prompt's first `length`. The server has counted only the whole, so any
    /// other prefix is estimated from both ends.
    pub fn prefix(self, length: u64) -> PrefixSize {
        if length >= self.length {
            return PrefixSize { likely: self.tokens, least: self.tokens };
        }
        let scale = self.tokens as f64 / self.length as f64;
        let most_after = 2.0 * scale * (self.length - length) as f64;
        let from_end = if self.has_media { 0.0 } else { self.tokens as f64 - most_after };
        // A large scale comes from something that the outline lacks, which may lie anywhere.
        let size = |scale: f64| (scale * length as f64).max(from_end).round() as u64;
        PrefixSize { likely: size(scale.min(1.25)), least: size(0.9 * scale.min(1.0)) }
    }
}
