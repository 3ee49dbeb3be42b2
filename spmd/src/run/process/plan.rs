//! Works out from a launcher's variables how to find rank 0. It does no I/O.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use spmd_core::Result;

use super::root::RootAddress;
use crate::env::{self, Env, Launcher, Place, Settings, hash, invalid};

/// Where a job's ports are taken from when its launcher gives none: above most services, and below
/// torchrun's ports, Kubernetes' node ports and those that systems give to outgoing connections.
const DERIVED_PORTS: Range<u16> = 12_000..29_000;

/// How many ports a job derives. If a hundred of the range are in use, all four are taken for one
/// job in 800 million.
const PORT_CHOICES: usize = 4;

#[derive(Debug, PartialEq)]
pub(super) enum Plan {
    At(RootAddress),
    /// Rank 0 takes any port, and tells the others through the launcher.
    AskPmi {
        one_host: bool,
    },
}

impl Plan {
    pub(super) fn read(place: &Place, env: &Env, settings: &Settings) -> Result<Self> {
        let Some(address) = settings.address.clone() else { return from_launcher(place, env) };
        Ok(Self::At(RootAddress::exactly(address, place.launcher.job(env), "SPMD_ADDR")))
    }
}

fn from_launcher(place: &Place, env: &Env) -> Result<Plan> {
    let launcher = place.launcher;
    let one_host = all_on_this_host(place, env)?;
    let (hosts, source) = match launcher {
        Launcher::SpmdRun | Launcher::ByHand | Launcher::RankOnly(_) => {
            let variable = launcher.rank_variable();
            return Err(no_address(&format!("{variable} is set, but not SPMD_ADDR"), ""));
        }
        // Slurm's PMI takes one client in a task, and the program may need it for MPI.
        Launcher::SrunPmi if is_one_step(place, env)? => {
            return from_launcher(&Place { launcher: Launcher::Srun, ..*place }, env);
        }
        Launcher::Pmi | Launcher::SrunPmi if env.has("PMI_FD") => {
            return Ok(Plan::AskPmi { one_host });
        }
        Launcher::Pmi | Launcher::SrunPmi if !env.has("SLURM_STEP_NODELIST") => {
            return Err(no_address("PMI_RANK is set, but not PMI_FD", ""));
        }
        Launcher::Pmi | Launcher::SrunPmi => {
            return from_launcher(&Place { launcher: Launcher::Srun, ..*place }, env);
        }
        _ if one_host => {
            (vec![Ipv4Addr::LOCALHOST.to_string()], "the job, which is all on this host")
        }
        Launcher::Torchrun | Launcher::PyTorch => {
            (master("MASTER_ADDR", env)?, "MASTER_ADDR and the job")
        }
        Launcher::Kubeflow => (master("PET_MASTER_ADDR", env)?, "PET_MASTER_ADDR and the job"),
        Launcher::Flux | Launcher::Jsrun => {
            return Err(no_address(&format!("{launcher} does not say which host has rank 0"), ""));
        }
        // The step, if there is one, is that of Open MPI's daemons, and may leave out the first node.
        Launcher::OpenMpi if env.has("SLURM_JOB_NODELIST") => {
            (slurm_hosts("SLURM_JOB_NODELIST", env)?, "SLURM_JOB_NODELIST and the job")
        }
        Launcher::OpenMpi => {
            let how = ", and pass it on with mpirun -x SPMD_ADDR";
            return Err(no_address("Open MPI does not say which host has rank 0", how));
        }
        Launcher::Srun => {
            (slurm_hosts("SLURM_STEP_NODELIST", env)?, "SLURM_STEP_NODELIST and the job")
        }
    };
    let job = launcher.job(env);
    let derive = |choice: usize| {
        let offset = hash(&format!("{job}{}", "+".repeat(choice))) % DERIVED_PORTS.len() as u64;
        DERIVED_PORTS.start + offset as u16
    };
    // torchrun listens on `MASTER_PORT` itself. Its imitators leave that port to the program.
    let given = match launcher {
        Launcher::PyTorch => env.parse("MASTER_PORT", env::port)?,
        Launcher::Kubeflow => env.parse("PET_MASTER_PORT", env::port)?,
        _ => None,
    };
    let ports = given.into_iter().chain((0..).map(derive)).take(PORT_CHOICES).collect();
    // A launcher may tell rank 0 `localhost` and the others its name, or give an address that only
    // leads to its host. A loopback address in digits is taken at its word, unless ranks are remote.
    let has_remote_ranks = launcher.local_size_variable().is_some_and(|name| env.has(name));
    let is_loopback = hosts[0].parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let everywhere = !one_host && (has_remote_ranks || !is_loopback);
    Ok(Plan::At(RootAddress { hosts, ports, job, source, everywhere }))
}

fn all_on_this_host(place: &Place, env: &Env) -> Result<bool> {
    if place.launcher.is_flux(env) {
        return Ok(env.count("FLUX_JOB_NNODES")? == Some(1));
    }
    // Under `mpiexec` in an allocation, the step is that of its daemons, so its own count comes first.
    if let Some(variable) = place.launcher.local_size_variable().filter(|name| env.has(name)) {
        return Ok(env.count(variable)? == Some(place.size));
    }
    if !matches!(place.launcher, Launcher::Pmi | Launcher::SrunPmi | Launcher::Srun) {
        return Ok(false);
    }
    let lone_name = env.text("SLURM_STEP_NODELIST").is_some_and(|list| !list.contains([',', '[']));
    Ok(lone_name || env.count("SLURM_STEP_NUM_NODES")? == Some(1))
}

/// Whether the step's own variables describe the whole job, as they do unless it is heterogeneous.
fn is_one_step(place: &Place, env: &Env) -> Result<bool> {
    let has_all_tasks = env.count("SLURM_STEP_NUM_TASKS")? == Some(place.size);
    Ok(has_all_tasks && env.has("SLURM_STEP_NODELIST") && !env.has("SLURM_HET_SIZE"))
}

fn master(variable: &str, env: &Env) -> Result<Vec<String>> {
    let host =
        env.text(variable).ok_or_else(|| no_address(&format!("{variable} is not set"), ""))?;
    Ok(vec![host.trim_matches(['[', ']']).to_lowercase()])
}

fn slurm_hosts(list: &str, env: &Env) -> Result<Vec<String>> {
    env.parse(list, env::hosts)?.ok_or_else(|| no_address(&format!("Slurm has not set {list}"), ""))
}

fn no_address(why: &str, how: &str) -> spmd_core::Error {
    invalid(format_args!(
        "{why}; set SPMD_ADDR to rank 0's host and a free port, such as node1:7000{how}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TORCHRUN: &str = "TORCHELASTIC_RUN_ID=none;RANK=1;WORLD_SIZE=4;LOCAL_WORLD_SIZE=2;\
        MASTER_ADDR=Head;MASTER_PORT=29500;TORCHELASTIC_RESTART_COUNT=0";
    const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=1;OMPI_COMM_WORLD_SIZE=4;\
        OMPI_COMM_WORLD_LOCAL_SIZE=2;PMIX_NAMESPACE=77";
    const MPICH: &str = "PMI_RANK=1;PMI_SIZE=4;PMI_FD=6;MPI_LOCALNRANKS=2";
    const SRUN: &str = "SLURM_PROCID=1;SLURM_STEP_NUM_TASKS=4;SLURM_JOB_ID=12;SLURM_STEP_ID=3;\
        SLURM_STEP_NODELIST=n[08-10];SLURM_JOB_NODELIST=n[01-10];SLURM_STEP_NUM_NODES=3";
    const FLUX: &str = "FLUX_TASK_RANK=1;FLUX_JOB_SIZE=4;FLUX_JOB_NNODES=2;FLUX_JOB_ID=f1";
    const JSRUN: &str = "JSM_NAMESPACE_RANK=0;JSM_NAMESPACE_SIZE=4;JSM_NAMESPACE_LOCAL_SIZE=2";

    fn plan(parts: &[&str]) -> Result<Plan> {
        let env = Env::of(&parts.join(";"));
        Plan::read(&Place::of(&env)?.unwrap(), &env, &Settings::read(&env)?)
    }

    #[track_caller]
    fn root(parts: &[&str]) -> RootAddress {
        match plan(parts).unwrap() {
            Plan::At(root) => root,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn assert_refused(parts: &[&str], words: &str) {
        let text = plan(parts).unwrap_err().to_string();
        assert!(text.contains(words), "{text}");
    }

    #[test]
    fn one_host_needs_no_settings() {
        let jobs = [
            [TORCHRUN, "LOCAL_WORLD_SIZE=4"],
            [OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE=4"],
            [SRUN, "SLURM_STEP_NUM_NODES=1"],
            [SRUN, "SLURM_STEP_NUM_NODES=1;PMI_RANK=1;PMI_SIZE=4;PMI_FD=9"],
            [FLUX, "FLUX_JOB_NNODES=1"],
            [JSRUN, "JSM_NAMESPACE_LOCAL_SIZE=4"],
            [SRUN, "SLURM_STEP_NUM_NODES=;SLURM_STEP_NODELIST=n08"],
        ];
        for job in jobs {
            assert_eq!((root(&job).hosts[0].as_str(), root(&job).everywhere), ("127.0.0.1", false));
        }
        assert_eq!(plan(&[MPICH, "MPI_LOCALNRANKS=4"]).unwrap(), Plan::AskPmi { one_host: true });
    }

    #[test]
    fn several_hosts_need_no_settings() {
        let jobs: [(&[_], _); 4] = [
            (&[TORCHRUN], "head"),
            (&[SRUN], "n08"),
            (&[SRUN, OPEN_MPI], "n01"),
            (&[SRUN, MPICH, "PMI_FD="], "n08"),
        ];
        for (job, host) in jobs {
            assert_eq!(root(job).hosts[0], host);
        }
        let in_a_step = plan(&[SRUN, "SLURM_STEP_NUM_NODES=1", MPICH]);
        assert_eq!(in_a_step.unwrap(), Plan::AskPmi { one_host: false });
        assert_eq!(plan(&[MPICH]).unwrap(), Plan::AskPmi { one_host: false });
    }

    #[test]
    fn under_slurm_rank_0_may_be_on_any_node_and_one_of_several_ports() {
        let mut root = root(&[SRUN]);
        assert_eq!(root.hosts, ["n08", "n09", "n10"]);
        root.ports.sort_unstable();
        root.ports.dedup();
        assert_eq!(root.ports.len(), PORT_CHOICES);
    }

    #[test]
    fn without_torchrun_the_master_port_comes_first() {
        let job = "RANK=1;WORLD_SIZE=3;MASTER_ADDR=LocalHost;MASTER_PORT=23456";
        assert_eq!(root(&[job]).to_string(), "localhost:23456");
        assert_refused(&[job, "MASTER_PORT=0"], "MASTER_PORT is");
    }

    #[test]
    fn flux_says_through_its_own_variables_whether_the_ranks_of_its_pmi_share_a_host() {
        let pmi = "PMI_RANK=1;PMI_SIZE=4;PMI_FD=6";
        let in_slurm = "SLURM_STEP_NODELIST=n1";
        for (more, one_host) in [("FLUX_JOB_NNODES=1", true), ("", false), (in_slurm, false)] {
            assert_eq!(plan(&[FLUX, pmi, more]).unwrap(), Plan::AskPmi { one_host });
        }
        let inner = plan(&[FLUX, "FLUX_JOB_NNODES=1", MPICH]);
        assert_eq!(inner.unwrap(), Plan::AskPmi { one_host: false });
    }

    #[test]
    fn the_masters_address_confines_rank_0_only_if_it_is_loopback_in_digits() {
        let job = "RANK=0;WORLD_SIZE=3;MASTER_PORT=23456";
        for (host, everywhere) in [("localhost", true), ("192.0.2.9", true), ("[::1]", false)] {
            assert_eq!(root(&[job, &format!("MASTER_ADDR={host}")]).everywhere, everywhere);
        }
        assert!(root(&[TORCHRUN, "MASTER_ADDR=127.0.0.1"]).everywhere);
    }

    #[test]
    fn our_address_always_wins() {
        for job in [TORCHRUN, OPEN_MPI, MPICH, SRUN, "SPMD_RANK=0;SPMD_SIZE=2"] {
            assert_eq!(root(&[job, "SPMD_ADDR=localhost:7"]).to_string(), "localhost:7");
        }
    }

    #[test]
    fn with_no_way_to_find_rank_0_the_error_says_what_to_set() {
        assert_refused(&[OPEN_MPI], "-x SPMD_ADDR");
        assert_refused(&[MPICH, "PMI_FD="], "set SPMD_ADDR");
        assert_refused(&[FLUX], "set SPMD_ADDR");
        assert_refused(&[JSRUN], "set SPMD_ADDR");
        assert_refused(&[TORCHRUN, "MASTER_ADDR="], "set SPMD_ADDR");
        assert_refused(&["SPMD_RANK=1;SPMD_SIZE=2"], "set SPMD_ADDR");
        assert_refused(&[SRUN, "SLURM_STEP_NODELIST=n[08"], "SLURM_STEP_NODELIST is");
    }

    #[test]
    fn ranks_of_a_job_agree_and_other_jobs_differ() {
        let cases = [
            (
                TORCHRUN,
                "RANK=0;TORCHELASTIC_RESTART_COUNT=1",
                &["MASTER_PORT=29501", "TORCHELASTIC_RUN_ID=other"][..],
            ),
            (OPEN_MPI, "OMPI_COMM_WORLD_RANK=0", &["PMIX_NAMESPACE=78"]),
            (SRUN, "SLURM_PROCID=0", &["SLURM_STEP_ID=4", "SLURM_JOB_ID=1;SLURM_STEP_ID=23"]),
        ];
        for (job, other_rank, other_jobs) in cases {
            let with = |change| root(&[job, "SLURM_JOB_NODELIST=n1", change]);
            let own = with("");
            assert!(DERIVED_PORTS.contains(&own.ports[0]));
            assert_eq!(with(other_rank), own);
            for other in other_jobs.iter().map(|change| with(change)) {
                assert!(other.job != own.job && other.ports[0] != own.ports[0]);
            }
        }
    }
}
