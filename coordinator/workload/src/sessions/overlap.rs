//! Which calls waited for which, in a recording that only says when each ran.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use common::{Micros, Span};

/// A call that follows a wider fan of parallel calls waits for the last of them to end.
pub const MAX_AWAITED: usize = 256;

/// For each of the calls, which are in order of their starts, those that had ended by then, the
/// latest first. It leaves out any that one of these waited for. Times may be off by `slack`.
pub fn awaited(calls: &[Span], slack: Micros) -> Vec<Vec<usize>> {
    let (mut running, mut ended) = (BinaryHeap::new(), Vec::new());
    let mut awaited = Vec::<Vec<usize>>::with_capacity(calls.len());
    for (position, call) in calls.iter().enumerate() {
        while let Some(&Reverse((until, earlier))) = running.peek()
            && until <= call.from + slack
        {
            running.pop();
            let implied: &Vec<usize> = &awaited[earlier];
            ended.retain(|other| !implied.contains(other));
            ended.insert(0, earlier);
            ended.truncate(MAX_AWAITED);
        }
        awaited.push(ended.clone());
        running.push(Reverse((call.until, position)));
    }
    awaited
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_overlapped_run_together_and_the_next_waits_for_them_all() {
        let times = [(0, 10), (12, 30), (13, 20), (21, 25), (40, 50), (49, 60)];
        let calls = times.map(|(from, until)| Span { from: Micros(from), until: Micros(until) });
        let expected: [&[usize]; 6] = [&[], &[0], &[0], &[2], &[1, 3], &[4]];
        assert_eq!(awaited(&calls, Micros(1)), expected);
    }
}
