//! The words of synthetic prompts: common ones, which usual vocabularies hold as one token each.
//!
//! In a pattern, `{name}` stands for any word of that list. Every pattern has twelve words, so
//! that full stops are the same share of any prompt and one ratio converts tokens to words.

/// Opens a passage. Its words encode the prompt's number, so it has many choices, the most at the
/// start.
pub const OPENING: &str = "{Opener} {people} {manner} {did} {whose} {quality} {thing} {where} the {quality} {place} {when}";

pub const PATTERNS: [&str; 8] = [
    "The {people} {manner} {did} the {thing} and then {did} {whose} {quality} {thing}",
    "Later the {people} {manner} {did} {whose} {quality} {thing} {where} the {quality} {place}",
    "When the {people} reached the {place} they {manner} {did} {whose} {quality} {thing}",
    "No one knew why the {people} {did} {whose} {thing} {where} the {place}",
    "Some {people} {did} the {quality} {thing} because the {place} was too {quality}",
    "It was {quality} {where} the {place} so the {people} {did} {whose} {thing}",
    "After that several {people} went to the {place} and {did} {whose} {thing}",
    "They said that {whose} {thing} would be {quality} enough for the {people}",
];

/// The ways to ask for a long answer, each with the fewest words of prompt that it needs.
pub const CLOSINGS: [(u32, &str); 2] = [
    (24, "Write a very long and detailed story about all of these events"),
    (8, "Write a long story"),
];

/// The words that can stand for one word of a pattern.
pub fn choices(word: &'static str) -> &'static str {
    match word {
        "{Opener}" => {
            "Old Young Many Some Several Most Few Two Three Four Five Six Seven Eight Nine Ten Good \
             Great Small Big Little Local Other New Happy Strong Rich Poor Smart Wild Free Kind \
             Real True Modern Senior Active Former Special Simple Fair Fine Bad Fast Slow Short \
             Both All These Those Our Their Your His Her My More Such Certain Various Foreign \
             Private Public Royal"
        }
        "{people}" => {
            "farmers teachers students doctors workers children parents friends writers artists \
             players drivers soldiers leaders officers visitors neighbors engineers scientists \
             readers owners members guests brothers sisters women men boys girls kids families \
             managers experts judges lawyers nurses pilots guards agents actors authors editors \
             citizens customers partners residents volunteers designers researchers reporters"
        }
        "{manner}" => {
            "quietly slowly quickly carefully gently finally suddenly simply proudly happily \
             easily rarely often never always sometimes usually nearly barely openly safely \
             certainly probably actually already also soon once recently eventually"
        }
        "{did}" => {
            "carried found painted moved opened closed watched counted bought sold built fixed \
             cleaned dropped lifted pulled pushed covered checked measured studied described \
             shared kept lost left brought took held used needed wanted liked loved noticed \
             remembered forgot changed replaced returned ordered offered packed marked tested \
             saved raised turned touched examined"
        }
        "{whose}" => "the their that this every another our your his her my one",
        "{quality}" => {
            "old new small large heavy light bright dark green blue red yellow white black brown \
             gray warm cold dry wet clean quiet strange simple narrow wide long short tall round \
             flat soft hard smooth rough empty plain fine cheap expensive modern ancient famous \
             busy beautiful useful perfect unusual familiar huge tiny thick thin fresh"
        }
        "{thing}" => {
            "box book letter table chair door window lamp clock map picture basket bottle cup \
             plate knife key coat hat bag rope wheel boat car truck engine machine tool stone \
             coin ring bell flag sign camera radio phone screen card ticket note report plan \
             model gift package blanket mirror bed desk frame chain pipe board ball drum"
        }
        "{where}" => "near behind beside inside outside beyond around at by above below within",
        "{place}" => {
            "bridge river market village city town school station garden forest mountain valley \
             lake beach island farm field road street park house church castle tower library \
             museum hotel office factory hospital airport harbor kitchen hall yard camp hill \
             coast desert shop bank theater gate wall square"
        }
        "{when}" => "yesterday today again twice earlier later first too instead anyway",
        fixed => fixed,
    }
}
