use common::Gpus;
use common::ServerTotal::*;

use super::*;

/// Each GPU as of its own count of refreshes. At each it has used 9 kJ, at 300 W.
fn node(refreshes: [u32; 2]) -> String {
    let of_gpu = |(gpu, refreshes): (u32, u32)| {
        let labels = format!("{{gpu=\"{gpu}\",UUID=\"GPU-{gpu}\",Hostname=\"a\"}}");
        format!(
            "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{labels} {}\nDCGM_FI_DEV_POWER_USAGE{labels} 300.0\n\
             DCGM_FI_DEV_GPU_UTIL{labels} {}\n",
            refreshes * 9_000_000,
            50 + 50 * gpu
        )
    };
    (0..).zip(refreshes).map(of_gpu).collect()
}

fn given(samples: &[Option<ServerSample>]) -> Vec<usize> {
    (0..samples.len()).filter(|&index| samples[index].is_some()).collect()
}

#[test]
fn a_sample_is_given_once_every_gpu_has_been_refreshed() {
    let pages = [[5, 5], [5, 5], [6, 5], [6, 6], [6, 6], [7, 7]].map(node);
    let samples = read_all(Reader::gpus(), "", &pages);
    assert_eq!(given(&samples), [0, 3, 5]);
    let totals = last(&samples, [Samples, Joules, Watts, Utilization]);
    assert_eq!(totals, [2.0, 36_000.0, 1200.0, 1.5].map(Some));
    let one = read_all(Reader::gpus(), "#gpu=1,7&Hostname=a", &pages);
    assert_eq!(last(&one, [Joules, Utilization]), [18_000.0, 2.0].map(Some));
}

#[test]
fn a_refresh_during_a_failed_reading_has_no_time_but_keeps_its_energy() {
    let pages = [node([5, 5]), String::new(), node([6, 6]), node([7, 7])];
    let samples = read_all(Reader::gpus(), "", &pages);
    assert_eq!((given(&samples), last(&samples, [Joules])), (vec![0, 3], [Some(36_000.0)]));
}

#[test]
fn a_reloaded_driver_is_a_reset() {
    let samples = read_all(Reader::gpus(), "", &[[5, 5], [0, 0], [1, 1]].map(node));
    assert_eq!(last(&samples, [Resets, Joules]), [1.0, 18_000.0].map(Some));
}

#[test]
fn a_gpu_counts_once_for_all_its_mig_instances() {
    let page = |watts: u32| {
        let of_instance = |id| {
            let labels = format!("{{gpu=\"0\",UUID=\"GPU-0\",GPU_I_ID=\"{id}\",hostname=\"a\"}}");
            format!(
                "DCGM_FI_DEV_POWER_USAGE{labels} {watts}\nDCGM_FI_PROF_GR_ENGINE_ACTIVE{labels} {id}\n"
            )
        };
        of_instance(0) + &of_instance(1)
    };
    let samples = read_all(Reader::gpus(), "", &[page(200), page(250)]);
    assert_eq!(samples[1].as_ref().unwrap().gpus, Some(Gpus { count: 1, has_mig: true }));
    assert_eq!(last(&samples, [Watts, Utilization, Joules]), [Some(250.0), Some(0.5), None]);
}
