use std::cmp::Reverse;
use std::collections::BTreeMap;

use common::{Event, MemberId, MemberLog, ServerSample};

use super::*;
use crate::history::{FIRST_EVENTS_KEPT, LAST_EVENTS_KEPT};

fn span_holding(second: u64, now: u64) -> Span {
    let widths = [(48 * 3600, 3600), (8 * 3600, 600), (2 * 3600, 60), (900, 10)];
    let is_old_enough = |&(age, width): &(u64, u64)| (second / width + 1) * width + age <= now;
    let (_, width) = widths.into_iter().find(is_old_enough).unwrap_or((0, 1));
    let from = second / width * width;
    Span { from: Micros::from_secs(from), until: Micros::from_secs(from + width) }
}

/// What the journal must hold, worked out with no journal.
fn merged_in_memory(commits: &[Commit]) -> (Contents, Vec<WorkerRecord>) {
    let mut all = Contents::default();
    let log = commits.last().unwrap().log.clone();
    let now = log.now.whole_secs();
    let mut timeline = BTreeMap::new();
    let mut add_to_timeline = |second, lane, totals: &Totals, flow: &Flow| {
        let span = span_holding(second, now);
        let empty = Interval { span, lane, ..Interval::default() };
        let interval = timeline.entry((span.from, lane)).or_insert(empty);
        interval.tally.merge(&totals.tally);
        interval.flow.merge(flow);
    };
    let mut kept = Vec::new();
    for AcceptedFrame { worker, frame, results } in commits.iter().flat_map(|commit| &commit.frames)
    {
        for (PieceKey { second, cell, turn, backend, .. }, totals) in &results.pieces {
            all.state.cells.entry(*cell).or_default().merge(totals);
            if cell.step == StepId(1) {
                add_to_timeline(*second, cell.lane, totals, &Flow::default());
            }
            let of_worker = (!worker.is_empty()).then(|| Slice::Worker(worker.clone()));
            let slices = [Some(Slice::Turn(*turn)), backend.clone().map(Slice::Backend), of_worker];
            for slice in slices
                .into_iter()
                .flatten()
                .filter(|_| (cell.step, cell.stage) == (StepId(1), StageId(1)))
            {
                let key = SliceKey { slice, step: StepId(1), lane: cell.lane };
                all.slices.entry(key).or_default().merge(totals);
            }
        }
        for (&(second, lane), flow) in &results.flows {
            add_to_timeline(second, lane, &Totals::default(), flow);
        }
        let records = frame.slowest.iter().cloned();
        kept.extend(records.map(|record| WorkerRecord { worker: worker.clone(), record }));
    }
    all.timeline = timeline.into_values().collect();
    if now > 900 {
        let tallies = all.timeline.iter_mut().map(|interval| &mut interval.tally);
        tallies.flat_map(|tally| tally.latencies.values_mut()).for_each(common::Histogram::round);
    }
    all.slowest = kept.clone();
    all.slowest.sort_by_key(|kept| Reverse(kept.record.e2e_us));
    let mut places = [0; 2];
    all.slowest.retain(|kept| {
        let place = &mut places[kept.record.cell.unwrap().endpoint as usize];
        *place += 1;
        *place <= 20
    });
    all.events = commits.iter().flat_map(|commit| commit.events.clone()).collect();
    all.server_samples = commits.iter().flat_map(|commit| commit.server_samples.clone()).collect();
    all.server_samples.dedup_by_key(|sample| span_holding(sample.at.whole_secs(), now));
    let members = commits.iter().flat_map(|commit| &commit.members);
    let members: BTreeMap<_, _> = members.map(|member| (member.id, member.clone())).collect();
    let members = members.into_values().collect();
    all.state =
        RunState { spec: spec(), log, members, records_kept: kept.len() as u64, ..all.state };
    (all, kept)
}

fn random_commit(rng: &mut ChaCha8Rng, now: u64) -> Commit {
    let at = Micros::from_secs(now);
    let queued = Some(rng.random());
    Commit {
        log: log_at(now),
        members: vec![MemberLog {
            id: MemberId(rng.random_range(0..3)),
            acked_frame: now,
            ..Default::default()
        }],
        frames: (0..rng.random_range(0..10)).map(|_| random_frame(rng, now)).collect(),
        events: vec![Event { at, text: "something".into() }],
        server_samples: vec![ServerSample { at, queued, ..Default::default() }],
    }
}

#[test]
fn any_batching_and_reopening_equals_one_merge_in_memory() {
    for seed in 0..12 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let dir = tempfile::tempdir().unwrap();
        let mut journal = Journal::create(dir.path(), &spec()).unwrap();
        let longest_leap = [3, 100, 5_000, 60_000][seed as usize % 4];
        let (mut commits, mut now) = (Vec::new(), 0);
        for _ in 0..40 {
            let longest = if rng.random_bool(0.3) { longest_leap } else { 3 };
            now += rng.random_range(0..longest);
            commits.push(random_commit(&mut rng, now));
            journal.commit(commits.last().unwrap()).unwrap();
            if rng.random_bool(0.15) {
                let (expected, _) = merged_in_memory(&commits);
                assert!(contents(dir.path()) == expected, "seed {seed}: live at {now} s");
                if rng.random() {
                    journal.close().unwrap()
                } else {
                    drop(journal)
                }
                let state;
                (journal, state) = Journal::reopen(dir.path()).unwrap();
                assert!(state == expected.state, "seed {seed}: reopened at {now} s");
            }
        }
        journal.close().unwrap();
        let reader = Reader::open(dir.path()).unwrap();
        let found = (reader.contents().unwrap(), records(&reader));
        assert!(found == merged_in_memory(&commits), "seed {seed}: closed");
    }
}

#[test]
fn a_full_disk_loses_and_doubles_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let mut journal = Journal::create(dir.path(), &spec()).unwrap();
    let mut commits = vec![commit_at(0)];
    journal.commit(&commits[0]).unwrap();
    let mut failures = 0;
    for second in 1..40 {
        // SQLite takes this as the file's present size.
        journal.db.pragma_update(None, "max_page_count", 1).unwrap();
        let commit = commit_at(second);
        if let Err(error) = journal.commit(&commit) {
            assert!(matches!(error, Error::DiskFull), "{error}");
            assert!(contents(dir.path()) == merged_in_memory(&commits).0, "at {second} s");
            journal.db.pragma_update(None, "max_page_count", 1 << 20).unwrap();
            journal.commit(&commit).unwrap();
            failures += 1;
        }
        commits.push(commit);
    }
    assert!(failures > 5);
    assert!(contents(dir.path()) == merged_in_memory(&commits).0);
}

#[test]
fn pending_results_do_not_pile_up() {
    let dir = tempfile::tempdir().unwrap();
    let mut journal = Journal::create(dir.path(), &spec()).unwrap();
    (0..100).for_each(|second| journal.commit(&commit_at(second)).unwrap());
    let sql = "SELECT min(second) FROM pending";
    let oldest: u64 = journal.db.query_row(sql, [], |row| row.get(0)).unwrap();
    assert!(oldest >= 75, "results from {oldest} s are pending at 99 s");
}

#[test]
fn backends_past_the_limit_are_pooled_across_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    Journal::create(dir.path(), &spec()).unwrap().close().unwrap();
    let mut totals = Totals::default();
    totals.tally.add(Count::Succeeded, 1);
    for names in [0..70, 0..150, 140..160] {
        let cell = Cell { step: StepId(1), stage: StageId(1), ..Cell::default() };
        let key =
            |name| PieceKey { cell, backend: Some(format!("{name:03}")), ..Default::default() };
        let pieces = names.map(|name| (key(name), totals.clone())).collect();
        let frames = vec![accepted("a", Results { pieces, ..Results::default() }, Vec::new())];
        let (mut journal, _) = Journal::reopen(dir.path()).unwrap();
        journal.commit(&Commit { log: log_at(0), frames, ..Commit::default() }).unwrap();
        journal.close().unwrap();
    }
    let backends = contents(dir.path()).slices.into_iter().filter_map(|(key, totals)| {
        let Slice::Backend(name) = key.slice else { return None };
        Some((name, totals.tally.sent()))
    });
    let backends: BTreeMap<_, _> = backends.collect();
    assert_eq!(backends.len(), 101);
    assert_eq!([backends["069"], backends["099"], backends[OTHER_BACKENDS]], [2, 1, 70]);
}

#[test]
fn a_flood_of_events_keeps_both_ends_and_says_what_is_missing() {
    let dir = tempfile::tempdir().unwrap();
    let count = (FIRST_EVENTS_KEPT + LAST_EVENTS_KEPT + 7) as u64;
    let events: Vec<_> =
        (0..count).map(|at| Event { at: Micros(at), text: String::new() }).collect();
    let commit = Commit { events: events.clone(), ..Commit::default() };
    Journal::create(dir.path(), &spec()).unwrap().commit(&commit).unwrap();
    let kept = contents(dir.path()).events;
    assert_eq!(kept[..FIRST_EVENTS_KEPT], events[..FIRST_EVENTS_KEPT]);
    assert_eq!(kept[FIRST_EVENTS_KEPT].text, "7 earlier events were not kept");
    assert_eq!(kept[FIRST_EVENTS_KEPT + 1..], events[FIRST_EVENTS_KEPT + 7..]);
}

#[test]
fn undecodable_records_leave_the_rest_readable() {
    let dir = tempfile::tempdir().unwrap();
    let mut commit = commit_at(0);
    let (_, expected) = merged_in_memory(std::slice::from_ref(&commit));
    commit.frames.insert(0, accepted("a", Results::default(), Vec::new()));
    commit.frames[0].frame.records = vec![0xff; 9].into();
    Journal::create(dir.path(), &spec()).unwrap().commit(&commit).unwrap();
    assert_eq!(records(&Reader::open(dir.path()).unwrap()), expected);
}
