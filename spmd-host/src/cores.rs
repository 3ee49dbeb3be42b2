//! The cores that a rank may use, and its fair share of them.

use std::thread;

use crate::cgroup::{self, Limit};
use crate::files;
use crate::identity::kernel_id;

/// More cores than Linux can be built for.
const MAX_CORES: usize = 1 << 16;

/// What one rank is allowed to use.
#[derive(Debug)]
pub struct Allowance {
    /// Ranks compete for cores if they have either of these numbers in common. Containers with
    /// networks of their own differ in the host, and those with boot ids of their own in the kernel.
    kernel: u64,
    host: u64,
    limits: Vec<Limit>,
    /// The numbers of the cores that the rank may run on, in rising order.
    cores: Vec<usize>,
}

impl Allowance {
    /// `host` is a number that only ranks on this machine have.
    pub fn of_this_thread(host: u64) -> Self {
        let kernel = kernel_id().unwrap_or(host);
        Self { kernel, host, limits: cgroup::cpu_limits(), cores: allowed_cores() }
    }

    /// The kernel, the host, the number of limits, their cgroups, and then one bit for each core.
    pub fn to_words(&self) -> Vec<u64> {
        let mut mask = vec![0; self.cores.last().map_or(0, |last| last / 64 + 1)];
        for core in &self.cores {
            mask[core / 64] |= 1 << (core % 64);
        }
        let cgroups = self.limits.iter().map(|limit| limit.cgroup);
        [self.kernel, self.host, self.limits.len() as u64]
            .into_iter()
            .chain(cgroups)
            .chain(mask)
            .collect()
    }

    /// This rank's share, given the [words](Self::to_words) of all ranks, its own among them.
    pub fn share_among(&self, all: &[Vec<u64>]) -> usize {
        let rivals: Vec<(&[u64], &[u64])> = (all.iter())
            .filter_map(|words| {
                let ([kernel, host, limits], rest) = words.split_first_chunk()?;
                rest.split_at_checked(usize::try_from(*limits).ok()?)
                    .filter(|_| *kernel == self.kernel || *host == self.host)
            })
            .collect();
        let part_of_core = |&core: &usize| {
            let has_it =
                |mask: &[u64]| mask.get(core / 64).is_some_and(|w| w >> (core % 64) & 1 == 1);
            1.0 / rivals.iter().filter(|(_, mask)| has_it(mask)).count().max(1) as f64
        };
        let part_of_limit = |limit: &Limit| {
            let members = rivals.iter().filter(|(cgroups, _)| cgroups.contains(&limit.cgroup));
            limit.cores / members.count().max(1) as f64
        };
        let of_cores = self.cores.iter().map(part_of_core).sum();
        let share = self.limits.iter().map(part_of_limit).fold(of_cores, f64::min);
        // The margin keeps a sum such as twelve sixths from being rounded down to 1.
        ((share + 1e-6) as usize).max(1)
    }
}

/// The numbers of the cores that this thread may run on, in rising order.
pub fn allowed_cores() -> Vec<usize> {
    affinity()
        .unwrap_or_else(|| (0..thread::available_parallelism().map_or(1, usize::from)).collect())
}

/// The cores that Linux lets this thread run on. Its mask may include cores that are switched off.
fn affinity() -> Option<Vec<usize>> {
    let mut cores = parse_list(&files::field("/proc/thread-self/status", "Cpus_allowed_list:")?)?;
    let online = files::read("/sys/devices/system/cpu/online");
    if let Some(online) = online.as_deref().and_then(parse_list) {
        cores.retain(|core| online.binary_search(core).is_ok());
    }
    (!cores.is_empty()).then_some(cores)
}

/// Reads a list such as `0-3,8`, which the kernel writes in rising order.
fn parse_list(list: &str) -> Option<Vec<usize>> {
    let mut cores = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = first.parse().ok().filter(|first| cores.last() < Some(first))?;
        cores.extend(first..=last.parse().ok().filter(|&last| last < MAX_CORES)?);
    }
    Some(cores)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(kernel: u64, cores: &str, limits: &[(u64, f64)]) -> Allowance {
        let limits = limits.iter().map(|&(cgroup, cores)| Limit { cgroup, cores }).collect();
        Allowance { kernel, host: kernel, limits, cores: parse_list(cores).unwrap() }
    }

    fn shares(ranks: &[Allowance]) -> Vec<usize> {
        let all: Vec<_> = ranks.iter().map(Allowance::to_words).collect();
        ranks.iter().map(|rank| rank.share_among(&all)).collect()
    }

    #[test]
    fn unbound_ranks_divide_their_own_machine() {
        assert_eq!(
            shares(&[1, 1, 1, 2].map(|kernel| rank(kernel, "0-127", &[]))),
            [42, 42, 42, 128]
        );
        assert_eq!(shares(&[1; 6].map(|kernel| rank(kernel, "0-11", &[]))), [2; 6]);
        assert_eq!(shares(&[1; 3].map(|kernel| rank(kernel, "0-1", &[]))), [1; 3]);
    }

    #[test]
    fn containers_compete_if_they_have_the_kernel_or_the_host_in_common() {
        let ranks = [(1, 1), (1, 2), (3, 3), (4, 3), (5, 5)];
        let ranks = ranks.map(|(kernel, host)| Allowance { host, ..rank(kernel, "0-7", &[]) });
        assert_eq!(shares(&ranks), [4, 4, 4, 4, 8]);
    }

    #[test]
    fn bound_ranks_divide_only_the_cores_that_they_have_in_common() {
        let bound = |lists: [&str; 3]| shares(&lists.map(|cores| rank(1, cores, &[])));
        assert_eq!(bound(["0-3", "4-7", "8,72"]), [4, 4, 2]);
        assert_eq!(bound(["0-7", "64-71", "0-7"]), [4, 8, 4]);
        assert_eq!(bound(["0-7", "0-3", "9"]), [6, 2, 1]);
    }

    #[test]
    fn a_limit_is_divided_among_the_ranks_in_its_cgroup() {
        let limited = |limits: [&[(u64, f64)]; 2]| shares(&limits.map(|l| rank(1, "0-63", l)));
        assert_eq!(limited([&[(7, 8.0)], &[(7, 8.0)]]), [4, 4]);
        assert_eq!(limited([&[(7, 8.0)], &[(8, 2.5)]]), [8, 2]);
        assert_eq!(limited([&[(7, 8.0), (9, 6.0)], &[(8, 0.5), (9, 6.0)]]), [3, 1]);
        assert_eq!(limited([&[(7, 100.0)], &[]]), [32, 32]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_name_that_is_cut_inside_a_character_hides_no_binding() {
        let bound = affinity().unwrap();
        let renamed = thread::spawn(|| {
            std::fs::write("/proc/thread-self/comm", "моделирование").unwrap();
            assert!(std::fs::read_to_string("/proc/thread-self/status").is_err());
            affinity()
        });
        assert_eq!(renamed.join().unwrap(), Some(bound));
    }

    #[test]
    fn nonsense_from_a_peer_is_left_out() {
        let ours = rank(1, "0-3", &[]);
        let all = [ours.to_words(), vec![], vec![1], vec![1, 1, u64::MAX, 15], vec![1, 1, 0]];
        assert_eq!(ours.share_among(&all), 4);
    }
}
