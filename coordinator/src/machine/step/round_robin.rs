//! Weighted round robin, in integers.

pub struct RoundRobin<T>(Vec<T>);

impl<T: Copy> RoundRobin<T> {
    pub fn new(weighted: impl IntoIterator<Item = (T, u32)>) -> Self {
        let mut turns = Vec::new();
        for (item, weight) in weighted {
            let weight = u64::from(weight);
            turns.extend((0..weight).map(|turn| (((2 * turn + 1) << 32) / weight, item)));
        }
        turns.sort_by_key(|&(place, _)| place);
        Self(turns.into_iter().map(|(_, item)| item).collect())
    }

    /// One round, in which each item comes up `weight` times, spread as evenly as can be.
    pub fn round(&self) -> &[T] {
        &self.0
    }

    /// The item whose turn it is; `None` if there are no items.
    pub fn at(&self, turn: u64) -> Option<T> {
        turn.checked_rem(self.0.len() as u64).map(|place| self.0[place as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_are_in_proportion_and_mixed() {
        let turns = RoundRobin::new([('a', 4), ('b', 2), ('c', 0)]);
        assert_eq!(String::from_iter(turns.round()), "abaaba");
        assert_eq!((turns.at(7), RoundRobin::<char>::new([]).at(7)), (Some('b'), None));
    }
}
