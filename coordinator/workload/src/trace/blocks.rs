//! `hash_ids`: the blocks that a prompt begins with, and how many tokens each stands for.

use crate::error::quoted;

/// The text that one of Mooncake's `hash_ids` stands for.
pub const BLOCK_TOKENS: u32 = 512;
/// Those of Mooncake, Bailian and Weka, which win where a short trace fits several sizes.
const USUAL_TOKENS: [u32; 3] = [BLOCK_TOKENS, 16, 64];
/// Sizes are powers of two, up to 8,192.
const SIZES: usize = 14;
/// A few rows may be odd.
const MIN_FITTING_SHARE: f64 = 0.9;

#[derive(Debug, thiserror::Error)]
pub enum BlockError {
    #[error("hash_ids {} is not a list of whole numbers", quoted(.0))]
    Malformed(String),
    #[error("{count} hash_ids are too many for {tokens} tokens, if each stands for {size}")]
    TooMany { count: usize, tokens: u32, size: u32 },
    #[error(
        "its rows do not show how many tokens a hash id stands for; set load.columns.block_tokens"
    )]
    UnknownSize,
}

/// Reads the ids, and works out their size from how many each row has for its length.
#[derive(Default)]
pub struct BlockReader {
    /// By the profile or the file.
    pub stated_tokens: Option<u32>,
    has_ids: bool,
    rows_with_length: u64,
    /// For each size, the rows whose ids cover their length.
    fitting: [u64; SIZES],
    /// A row has too many ids for Mooncake's blocks.
    is_finer_than_usual: bool,
}

impl BlockReader {
    pub fn new(stated_tokens: Option<u32>) -> Self {
        Self { stated_tokens, ..Self::default() }
    }

    pub fn read(&mut self, cell: &str, tokens: Option<u32>) -> Result<Vec<u64>, BlockError> {
        // Dataframes save whole numbers as `1.0` or as `"1"`, and CSV files may drop the brackets.
        let ids = cell.split(['[', ']', ',', '"', ' ', '\n']).filter(|id| !id.is_empty());
        let ids: Vec<u64> = ids
            .map(|id| id.trim_end_matches(".0").parse())
            .collect::<Result<_, _>>()
            .map_err(|_| BlockError::Malformed(cell.into()))?;
        self.has_ids |= !ids.is_empty();
        let Some(tokens) = tokens.filter(|_| !ids.is_empty()) else { return Ok(ids) };
        let count = ids.len();
        let is_too_many = |size: u32| count > (tokens / size + 1) as usize;
        if let Some(size) = self.stated_tokens.filter(|&size| is_too_many(size)) {
            return Err(BlockError::TooMany { count, tokens, size });
        }
        self.rows_with_length += 1;
        self.is_finer_than_usual |= is_too_many(BLOCK_TOKENS);
        for (power, fitting) in self.fitting.iter_mut().enumerate() {
            // A partial last block may have an id or not.
            let counts = tokens >> power..=tokens.div_ceil(1 << power);
            *fitting += u64::from(counts.contains(&(count as u32)));
        }
        Ok(ids)
    }

    /// `None` if no row has ids. Where they cover only the start of each prompt, they are taken for
    /// Mooncake's if they can be.
    pub fn block_tokens(&self) -> Result<Option<u32>, BlockError> {
        if !self.has_ids || self.stated_tokens.is_some() {
            return Ok(self.stated_tokens.filter(|_| self.has_ids));
        }
        let best = self.fitting.into_iter().max().unwrap_or(0);
        let is_enough = best as f64 >= MIN_FITTING_SHARE * self.rows_with_length as f64;
        let powers = (0..SIZES).filter(|&power| is_enough && self.fitting[power] == best);
        let sizes: Vec<u32> = powers.map(|power| 1 << power).collect();
        let size = match sizes[..] {
            [] => (!self.is_finer_than_usual).then_some(BLOCK_TOKENS),
            [only] => Some(only),
            _ => USUAL_TOKENS.into_iter().find(|size| sizes.contains(size)),
        };
        size.map(Some).ok_or(BlockError::UnknownSize)
    }
}
