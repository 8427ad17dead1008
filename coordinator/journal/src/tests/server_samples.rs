use common::{ServerSample, ServerTotal};

use super::*;

#[test]
fn the_samples_at_a_stages_edges_outlive_the_thinning() {
    let dir = tempfile::tempdir().unwrap();
    let mut journal = Journal::create(dir.path(), &spec()).unwrap();
    let mut log = log_at(0);
    log.steps[1].clock.start = Micros::from_millis(3_500);
    let stages = &mut log.steps[1].step.shape.stages;
    [stages[0].duration, stages[1].duration] = [10, 20].map(|secs| Some(Micros::from_secs(secs)));
    let sample = |second: u64| ServerSample {
        at: Micros::from_secs(second),
        totals: [(ServerTotal::Samples, second as f64)].into_iter().collect(),
        ..ServerSample::default()
    };
    let server_samples = (0..50).map(sample).collect();
    journal.commit(&Commit { log: log.clone(), server_samples, ..Commit::default() }).unwrap();
    log.now = Micros::HOUR.times(3);
    journal.commit(&Commit { log, ..Commit::default() }).unwrap();
    let kept = Reader::open(dir.path()).unwrap().contents().unwrap().server_samples;
    assert_eq!(kept, [0, 3, 4, 13, 14, 33, 34].map(sample));
}
