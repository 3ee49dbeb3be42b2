//! Works out from a launcher's variables where rank 0 is. It does no I/O.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use spmd_core::Result;

use crate::env::{Address, Env, Launcher, Place, Settings, first_host, invalid};

/// Where a job's port is taken from when its launcher gives none: above most services, and below
/// torchrun's ports, Kubernetes' node ports and those that systems give to outgoing connections.
const DERIVED_PORTS: Range<u16> = 12_000..29_000;

#[derive(Debug, PartialEq)]
pub(super) enum Plan {
    At(Venue),
    /// Rank 0 takes any port, and tells the others through the launcher.
    AskPmi {
        one_host: bool,
    },
}

/// Where the ranks of one job meet.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Venue {
    pub(super) address: Address,
    /// Rank 0 refuses a rank of another job.
    pub(super) job: String,
    /// Where the address came from, for messages.
    pub(super) source: &'static str,
}

impl Plan {
    pub(super) fn read(place: &Place, env: &Env, settings: &Settings) -> Result<Self> {
        let plan = match &settings.address {
            Some(address) => {
                let (address, job) = (address.clone(), place.job(env));
                Self::At(Venue { address, job, source: "SPMD_ADDR" })
            }
            None => from_launcher(place, env)?,
        };
        let exposed = match &plan {
            Self::At(venue) => !interface(&venue.address.host).is_some_and(|ip| ip.is_loopback()),
            Self::AskPmi { one_host } => !one_host,
        };
        // A launcher gives all ranks the same settings, so all can stop now, and none waits for a
        // rank 0 that has given up. Ranks started by hand may differ.
        let knows = place.rank == 0 || place.launcher != Launcher::Spmd;
        if exposed && knows && settings.secret.is_none() && !settings.allow_unauthenticated {
            let how =
                if place.launcher == Launcher::OpenMpi { " (with mpirun -x NAME)" } else { "" };
            return Err(invalid(format_args!(
                "rank 0 would listen to the network with no secret; give every rank the same \
                 SPMD_SECRET or SPMD_SECRET_FILE{how}, or on a network that you trust set \
                 SPMD_ALLOW_UNAUTHENTICATED=1"
            )));
        }
        Ok(plan)
    }
}

/// The address on which rank 0 listens, or `None` for all. On its own machine, rank 0's name may
/// mean loopback or not resolve yet, so a name says nothing about where the others will arrive.
pub(super) fn interface(host: &str) -> Option<IpAddr> {
    if host == "localhost" { Some(Ipv4Addr::LOCALHOST.into()) } else { host.parse().ok() }
}

/// Whether the Slurm step that started this process has one node.
fn one_slurm_node(env: &Env) -> Result<bool> {
    let lone_name = env.text("SLURM_STEP_NODELIST").is_some_and(|list| !list.contains([',', '[']));
    Ok(lone_name || env.count("SLURM_STEP_NUM_NODES")? == Some(1))
}

fn from_launcher(place: &Place, env: &Env) -> Result<Plan> {
    let all_here = |name| env.count(name).map(|count| count == Some(place.size));
    let set = |name| env.text(name).is_some();
    let (host, source) = match place.launcher {
        Launcher::Torchrun if all_here("LOCAL_WORLD_SIZE")? => this_host(),
        Launcher::Torchrun => match env.text("MASTER_ADDR") {
            Some(host) => (host.trim_matches(['[', ']']).to_lowercase(), "MASTER_ADDR and the job"),
            None => return Err(no_address("torchrun has not set MASTER_ADDR", "")),
        },
        Launcher::OpenMpi if all_here("OMPI_COMM_WORLD_LOCAL_SIZE")? => this_host(),
        // The step, if there is one, is that of Open MPI's daemons, and may leave out the first node.
        Launcher::OpenMpi if set("SLURM_JOB_NODELIST") => {
            (slurm_host("SLURM_JOB_NODELIST", place, env)?, "SLURM_JOB_NODELIST and the job")
        }
        Launcher::OpenMpi => {
            let how = ", and pass it on with mpirun -x SPMD_ADDR -x SPMD_SECRET";
            return Err(no_address("Open MPI does not say which host has rank 0", how));
        }
        Launcher::Pmi if set("PMI_FD") => {
            // Inside an allocation, MPICH's own count is right, and the step is its daemons'.
            let mpich = set("MPI_LOCALNRANKS");
            let one_host = if mpich { all_here("MPI_LOCALNRANKS")? } else { one_slurm_node(env)? };
            return Ok(Plan::AskPmi { one_host });
        }
        // Some sites' `srun` sets PMI's rank and size, but offers no socket.
        Launcher::Pmi if set("SLURM_STEP_NODELIST") => {
            return from_launcher(&Place { launcher: Launcher::Srun, ..*place }, env);
        }
        Launcher::Pmi => return Err(no_address("PMI_RANK is set, but not PMI_FD", "")),
        Launcher::Srun if one_slurm_node(env)? => this_host(),
        Launcher::Srun => {
            (slurm_host("SLURM_STEP_NODELIST", place, env)?, "SLURM_STEP_NODELIST and the job")
        }
        Launcher::Spmd => return Err(no_address("SPMD_RANK is set, but not SPMD_ADDR", "")),
    };
    let job = place.job(env);
    let offset = super::hash(&job) % DERIVED_PORTS.len() as u64;
    let port = DERIVED_PORTS.start + offset as u16;
    Ok(Plan::At(Venue { address: Address { host, port }, job, source }))
}

fn this_host() -> (String, &'static str) {
    (Ipv4Addr::LOCALHOST.to_string(), "the job, which is all on this host")
}

fn slurm_host(list: &str, place: &Place, env: &Env) -> Result<String> {
    let Some(first) = env.parse(list, first_host)? else {
        return Err(no_address(&format!("Slurm has not set {list}"), ""));
    };
    match env.text("SLURMD_NODENAME") {
        Some(here) if place.rank == 0 && !here.eq_ignore_ascii_case(&first) => Err(no_address(
            &format!("rank 0 is on {here}, but the others look on {first}, the first of {list}"),
            "",
        )),
        _ => Ok(first),
    }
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

    fn plan(parts: &[&str]) -> Result<Plan> {
        let env = Env::of(&parts.join(";"));
        Plan::read(&Place::read(&env)?.unwrap(), &env, &Settings::read(&env)?)
    }

    #[track_caller]
    fn venue(parts: &[&str]) -> Venue {
        match plan(parts).unwrap() {
            Plan::At(venue) => venue,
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
            [SRUN, "SLURM_STEP_NUM_NODES=;SLURM_STEP_NODELIST=n08"],
        ];
        for job in jobs {
            assert_eq!(venue(&job).address.host, "127.0.0.1");
        }
        assert_eq!(plan(&[MPICH, "MPI_LOCALNRANKS=4"]).unwrap(), Plan::AskPmi { one_host: true });
    }

    #[test]
    fn several_hosts_need_only_the_secret() {
        let jobs: [(&[_], _); 4] = [
            (&[TORCHRUN], "head"),
            (&[SRUN], "n08"),
            (&[SRUN, OPEN_MPI], "n01"),
            (&[SRUN, MPICH, "PMI_FD="], "n08"),
        ];
        for (job, host) in jobs {
            assert_refused(job, "SPMD_SECRET");
            for key in ["SPMD_SECRET=x", "SPMD_ALLOW_UNAUTHENTICATED=1"] {
                assert_eq!(venue(&[&job.join(";"), key]).address.host, host);
            }
        }
        assert_refused(&[SRUN, "SLURM_STEP_NUM_NODES=1", MPICH], "SPMD_SECRET");
        assert_eq!(plan(&[MPICH, "SPMD_SECRET=x"]).unwrap(), Plan::AskPmi { one_host: false });
    }

    #[test]
    fn our_address_always_wins() {
        for job in [TORCHRUN, OPEN_MPI, MPICH, SRUN, "SPMD_RANK=0;SPMD_SIZE=2"] {
            assert_eq!(venue(&[job, "SPMD_ADDR=localhost:7"]).address.to_string(), "localhost:7");
        }
    }

    #[test]
    fn with_no_way_to_find_rank_0_the_error_says_what_to_set() {
        assert_refused(&[OPEN_MPI], "-x SPMD_ADDR -x SPMD_SECRET");
        assert_refused(&[MPICH, "PMI_FD="], "set SPMD_ADDR");
        assert_refused(&[TORCHRUN, "MASTER_ADDR="], "set SPMD_ADDR");
        assert_refused(&["SPMD_RANK=1;SPMD_SIZE=2"], "set SPMD_ADDR");
        assert_refused(&[SRUN, "SLURM_PROCID=0;SLURMD_NODENAME=n09"], "rank 0 is on n09");
        assert_refused(&[SRUN, "SLURM_STEP_NODELIST=n[08"], "SLURM_STEP_NODELIST is");
    }

    #[test]
    fn a_joiner_started_by_hand_leaves_the_question_of_a_secret_to_rank_0() {
        venue(&["SPMD_RANK=1;SPMD_SIZE=2;SPMD_ADDR=n:7"]);
        assert_refused(&["SPMD_RANK=0;SPMD_SIZE=2;SPMD_ADDR=n:7"], "SPMD_ALLOW_UNAUTHENTICATED");
    }

    #[test]
    fn ranks_of_a_job_agree_and_other_jobs_differ() {
        let cases = [
            (TORCHRUN, "RANK=0", &["MASTER_PORT=29501", "TORCHELASTIC_RESTART_COUNT=1"][..]),
            (OPEN_MPI, "OMPI_COMM_WORLD_RANK=0", &["PMIX_NAMESPACE=78"]),
            (SRUN, "SLURM_PROCID=0", &["SLURM_STEP_ID=4", "SLURM_JOB_ID=1;SLURM_STEP_ID=23"]),
        ];
        for (job, other_rank, other_jobs) in cases {
            let with = |change| venue(&[job, "SPMD_SECRET=x;SLURM_JOB_NODELIST=n1", change]);
            let own = with("");
            assert!(DERIVED_PORTS.contains(&own.address.port));
            assert_eq!(with(other_rank), own);
            for other in other_jobs.iter().map(|change| with(change)) {
                assert!(other.job != own.job && other.address.port != own.address.port);
            }
        }
    }
}
