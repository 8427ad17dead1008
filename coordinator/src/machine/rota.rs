//! Taking turns in proportion to weights, in integers.

/// One round in which each item comes up `weight` times, spread as evenly as can be.
pub fn rota<T: Copy>(weighted: impl IntoIterator<Item = (T, u32)>) -> Vec<T> {
    let mut turns = Vec::new();
    for (item, weight) in weighted {
        let weight = u64::from(weight);
        turns.extend((0..weight).map(|turn| (((2 * turn + 1) << 32) / weight, item)));
    }
    turns.sort_by_key(|&(place, _)| place);
    turns.into_iter().map(|(_, item)| item).collect()
}

/// The item whose turn it is, going round and round.
pub fn turn_of<T: Copy>(rota: &[T], turn: u64) -> Option<T> {
    turn.checked_rem(rota.len() as u64).map(|place| rota[place as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_are_in_proportion_and_mixed() {
        assert_eq!(String::from_iter(rota([('a', 4), ('b', 2), ('c', 0)])), "abaaba");
        assert_eq!((turn_of(&['a', 'b'], 5), turn_of::<char>(&[], 5)), (Some('b'), None));
    }
}
