//! A turn with only its input set.

use proto::{Turn, turn};

pub fn turn_of(input: turn::Input) -> Turn {
    Turn { input: Some(input), ..Turn::default() }
}
