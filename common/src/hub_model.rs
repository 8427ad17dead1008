//! The name of a model on Hugging Face.

/// Its parts are safe in a URL and as paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HubModel<'a> {
    /// `owner/model`.
    pub name: &'a str,
    /// A branch, a tag or a commit.
    pub revision: &'a str,
}

impl<'a> HubModel<'a> {
    /// Reads `owner/model` or `owner/model@revision`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let is_word = |word: &str| {
            word.starts_with(|letter: char| letter.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let (name, revision) = text.split_once('@').unwrap_or((text, "main"));
        // Any other name without an owner is more likely a misspelt vocabulary.
        let is_name = name == "gpt2"
            || name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model));
        (is_name && revision.split('/').all(is_word)).then_some(Self { name, revision })
    }
}
