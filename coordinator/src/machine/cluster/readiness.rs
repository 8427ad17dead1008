//! Whether the workers that have joined are enough to start the load, or to resume it.

use common::{Axis, Micros, RunSpec, Study};

use super::member::{Member, Members};

/// A resumed run goes on without the workers that are not back by then.
const WAIT_FOR_STRAGGLERS: Micros = Micros::from_secs(8);
/// Open files that a worker needs besides its connections to endpoints.
const OWN_FILES: u64 = 64;

fn workers_in(members: &Members, region: Option<&String>) -> u32 {
    let counts = |member: &&Member| {
        member.takes_work() && region.is_none_or(|region| *region == member.log.region)
    };
    members.iter().filter(counts).count() as u32
}

/// As in "1 of 3 in eu, 2 of 2 in us".
pub fn joined(spec: &RunSpec, members: &Members) -> String {
    let parts = spec.expected_workers.iter().map(|(region, expected)| {
        let place = region.as_ref().map_or(String::new(), |region| format!(" in {region}"));
        format!("{} of {expected}{place}", workers_in(members, region.as_ref()))
    });
    parts.collect::<Vec<_>>().join(", ")
}

pub fn is_ready(spec: &RunSpec, members: &Members, waited: Micros, is_resuming: bool) -> bool {
    let mut expected = spec.expected_workers.iter();
    let all_here = expected.all(|(region, count)| workers_in(members, region.as_ref()) >= *count);
    let enough =
        all_here || (is_resuming && workers_in(members, None) > 0 && waited > WAIT_FOR_STRAGGLERS);
    // By acknowledging a lease, each shows its round trip and which slots it still uses.
    enough && members.iter().all(|member| !member.has_share() || member.is_synced)
}

/// Names a worker that may not open a connection for each of its users.
pub fn short_of_files(spec: &RunSpec, members: &Members, regions: &[String]) -> Option<String> {
    let plan = &spec.plan;
    let users = match &spec.study {
        Some(Study::Sweep { axis: Axis::Concurrency, levels, .. }) => {
            levels.iter().map(|&level| level as u32).max()?
        }
        _ => plan.load.shape.slots().filter(|_| plan.load.shape.is_closed_loop())?,
    };
    let endpoints =
        plan.endpoints.iter().filter(|endpoint| !endpoint.connection.http2).count() as u64;
    let weight = |region: &String| u64::from(plan.load.region_weight(region));
    let workers = || members.iter().filter(|member| member.takes_work());
    workers().find_map(|member| {
        let region = &member.log.region;
        let all_weights =
            if plan.load.replicate { weight(region) } else { regions.iter().map(weight).sum() };
        let neighbours = workers().filter(|other| other.region == member.region);
        let cores: u64 = neighbours.map(|other| u64::from(other.log.cores)).sum();
        let its_part = u64::from(users) * weight(region) * u64::from(member.log.cores);
        let needed = its_part.div_ceil((all_weights * cores).max(1)) * endpoints + OWN_FILES;
        let (name, limit) = (&member.log.name, member.open_files_limit);
        (needed > limit).then(|| {
            format!(
                "worker {name} needs {needed} open files and may have {limit}; raise its hard \
                 limit (ulimit -Hn) or add workers"
            )
        })
    })
}
