//! The calls that tell which ranks share a machine, and divide its cores among them.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use spmd_host::Allowance;

use super::World;
use crate::endpoint::StartInfo;
use crate::error::Result;
use crate::group::Group;
use crate::placement::Cores;
use crate::proto::Start;
use crate::transport::Transport;

/// For a rank that starts on this thread, or on one that it spawns.
pub(crate) fn start_info(transport: &dyn Transport, start: Start) -> StartInfo {
    let cores = match (transport.host(), start) {
        // A simulation is the same on every machine.
        (host, _) if transport.is_simulated() => host.map(|_| Cores { id: 0, count: 1 }),
        (None, Start::Apart) => None,
        _ => {
            let cores = spmd_host::allowed_cores();
            Some(Cores { id: FxBuildHasher.hash_one(&cores), count: cores.len() as u64 })
        }
    };
    StartInfo { start, cores }
}

/// Stands in for [`Transport::host`] where that is not known. On other systems than Linux, only the
/// ranks of one process share it.
fn local_host() -> u64 {
    spmd_host::host_id().unwrap_or_else(spmd_host::process_id)
}

impl<T: Transport> World<T> {
    /// Collective. The group of the ranks on this machine, in their present order.
    ///
    /// Containers that have networks of their own count as separate machines.
    ///
    /// ```
    /// # spmd::mem::launch(4, |world| {
    /// let host = world.split_host()?;
    /// // The first ranks of all machines form one group, and the second ranks another.
    /// let across = world.split(host.rank() as u64, 0)?;
    /// assert_eq!((host.size(), across.size()), (4, 1));
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Comm_split_type", alias = "MPI_COMM_TYPE_SHARED", alias = "LOCAL_RANK")]
    #[track_caller]
    pub fn split_host(&self) -> Result<Group> {
        self.split(self.endpoint().facts().host.unwrap_or_else(local_host), 0)
    }

    /// Collective. This rank's fair share of the cores that it may use, and at least 1: the size for
    /// its thread pool.
    ///
    /// Each core is divided among the ranks that are allowed to run on it, and a cgroup's CPU limit
    /// among the ranks in that cgroup. So the answer is right whether or not a launcher has bound the
    /// ranks to cores. On a group's handle, only the group's ranks are counted.
    ///
    /// ```
    /// # spmd::mem::launch(2, |world| {
    /// let threads = world.cores_per_rank()?;
    /// assert!((1..=std::thread::available_parallelism()?.get()).contains(&threads));
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "OMP_NUM_THREADS", alias = "available_parallelism")]
    #[track_caller]
    pub fn cores_per_rank(&self) -> Result<usize> {
        let ours =
            Allowance::of_this_thread(self.endpoint().facts().host.unwrap_or_else(local_host));
        let all = self.all_gather(&ours.to_words())?;
        Ok(ours.share_among(&all))
    }
}
