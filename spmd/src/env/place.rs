//! Decides whether this process is a rank of a job, and which.

use spmd_core::Result;

use super::launcher::Launcher;
use super::nesting;
use super::procfs::{self, Process};
use super::slurm;
use super::variables::{Env, invalid};

/// Launchers that set one of these give a size too, so a rank without one is not known to be alone.
const SHOWS_A_JOB: [&str; 2] = ["PMI_RANK", "JSM_NAMESPACE_RANK"];

/// This process's place in a job of processes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    pub(crate) launcher: Launcher,
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// The id of the launcher's process that started the ranks of this host, if it is known.
    pub(crate) daemon: Option<u32>,
}

/// This process's place, which is `None` if it runs alone, and the variables that are meant for it.
/// Those leave out the size and address of a job that it is only nested in.
pub(crate) fn locate(env: Env) -> Result<(Option<Place>, Env)> {
    locate_among(env, procfs::ancestors)
}

/// Whether this process has a launcher's variables only because a rank has started it.
pub(crate) fn is_child_of_rank(env: &Env) -> bool {
    let mut ancestors = procfs::ancestors();
    slurm::name_hidden_daemon(&mut ancestors, env);
    Launcher::choose(&Launcher::candidates(env), env, &ancestors)
        .is_some_and(|launcher| nesting::rank_among(&ancestors, launcher, env).is_some())
}

fn locate_among(
    env: Env,
    ancestors: impl FnOnce() -> Vec<Process>,
) -> Result<(Option<Place>, Env)> {
    let candidates = Launcher::candidates(&env);
    if candidates.is_empty() {
        if env.has("SPMD_SIZE") && env.has("SPMD_ADDR") {
            return Err(invalid(
                "SPMD_SIZE and SPMD_ADDR are set, but not SPMD_RANK; set it to this process's \
                 rank, or unset SPMD_ADDR to run on threads",
            ));
        }
        return Ok((None, env));
    }
    let mut ancestors = ancestors();
    slurm::name_hidden_daemon(&mut ancestors, &env);
    let Some(launcher) = Launcher::choose(&candidates, &env, &ancestors) else {
        return Ok((None, without_outer_job(env, Launcher::ByHand, &ancestors)));
    };
    if let Some(pid) = nesting::rank_among(&ancestors, launcher, &env) {
        log::info!("process {pid} is the rank that {launcher} names, so this child runs alone");
        let outer =
            if launcher.size_variable() == "SPMD_SIZE" { launcher } else { Launcher::ByHand };
        return Ok((None, without_outer_job(env, outer, &ancestors)));
    }
    let env = match launcher {
        Launcher::SpmdRun | Launcher::ByHand => env,
        _ => without_outer_job(env, Launcher::ByHand, &ancestors),
    };
    if runs_alone(launcher, &env)? {
        return Ok((None, env));
    }
    let (rank, size) = rank_and_size(launcher, &env)?;
    let starter = ancestors
        .iter()
        .find(|process| launcher.is_daemon(process) || !launcher.same_rank(&env, &process.env));
    let daemon = starter.filter(|process| launcher.is_daemon(process)).map(|process| process.pid);
    Ok((Some(Place { launcher, rank, size, daemon }), env))
}

/// Unsets `SPMD_SIZE` and `SPMD_ADDR` if they came with a rank of `outer`. A value that has been
/// changed since that rank started is meant for this process, and stays. The same goes for the
/// secret of `spmd run`, which an inner launcher may have sent over the network in the clear.
fn without_outer_job(mut env: Env, outer: Launcher, ancestors: &[Process]) -> Env {
    if env.has(outer.rank_variable()) {
        let rank =
            ancestors.iter().take_while(|process| outer.same_rank(&env, &process.env)).last();
        let secret = env.has("SPMD_INTERNAL_REPORTS").then_some("SPMD_SECRET");
        for name in ["SPMD_SIZE", "SPMD_ADDR"].into_iter().chain(secret) {
            if rank.is_none_or(|rank| rank.env.text(name) == env.text(name)) {
                env = env.without(name);
            }
        }
    }
    env
}

/// Whether a process that has this launcher's variables is a world to itself all the same.
fn runs_alone(launcher: Launcher, env: &Env) -> Result<bool> {
    let (has_size, has_address) = (env.has("SPMD_SIZE"), env.has("SPMD_ADDR"));
    let asks_for_threads = has_size && !has_address;
    Ok(match launcher {
        Launcher::SpmdRun | Launcher::ByHand => false,
        Launcher::PyTorch | Launcher::Kubeflow => asks_for_threads,
        Launcher::Flux | Launcher::Jsrun => asks_for_threads || launcher.started_one(env),
        Launcher::RankOnly(_) if has_size => asks_for_threads,
        Launcher::RankOnly(variable) => match env.number(variable)? {
            // The job may have this one process. If it has more, they fail it.
            Some(0) if !SHOWS_A_JOB.iter().any(|name| env.has(name)) => true,
            rank => {
                return Err(invalid(format_args!(
                    "{variable} makes this process rank {}, but its launcher does not say how many \
                     ranks there are or where rank 0 is; give every rank SPMD_SIZE, and SPMD_ADDR \
                     with rank 0's host and a free port, such as node1:7000",
                    rank.unwrap_or_default()
                )));
            }
        },
        _ => asks_for_threads && launcher.started_one(env),
    })
}

fn rank_and_size(launcher: Launcher, env: &Env) -> Result<(usize, usize)> {
    let (rank_name, size_name) = (launcher.rank_variable(), launcher.size_variable());
    if launcher == Launcher::Pmi && !env.has(rank_name) {
        return Err(invalid("PMI_PORT is set, but not PMI_RANK; start mpiexec without -pmi-port"));
    }
    if launcher == Launcher::Kubeflow && !env.has(rank_name) {
        return Err(invalid(
            "PET_NNODES asks for several nodes, but PET_NODE_RANK is not set; start the program \
             through `torchrun --no-python`, or set SPMD_SIZE alone to run on threads",
        ));
    }
    let missing = |name| invalid(format_args!("{name} is not set, though {launcher} needs it"));
    let rank = env.number(rank_name)?.ok_or_else(|| missing(rank_name))?;
    let size = env.count(size_name)?.ok_or_else(|| missing(size_name))?;
    if rank >= size {
        return Err(invalid(format_args!(
            "{rank_name} is {rank}, but {size_name} is {size}, and ranks count from 0"
        )));
    }
    Ok((rank, size))
}

#[cfg(test)]
impl Place {
    /// The place of a process with these variables and no known ancestors.
    pub(crate) fn of(env: &Env) -> Result<Option<Self>> {
        Ok(locate_among(env.clone(), Vec::new)?.0)
    }
}

#[cfg(test)]
mod tests {
    use Launcher::*;

    use super::*;

    const STEP: &str = "SLURM_PROCID=0;SLURM_NTASKS=9;SLURM_STEP_NUM_TASKS=4";
    const SPMD_RUN: &str =
        "SPMD_RANK=1;SPMD_SIZE=2;SPMD_ADDR=n:1;SPMD_INTERNAL_REPORTS=1 x;SPMD_SECRET=s";
    const BY_HAND: &str = "SPMD_RANK=1;SPMD_SIZE=2;SPMD_ADDR=n:1";
    const HYDRA: &str = "PMI_RANK=1;PMI_SIZE=5;PMI_FD=6;MPI_LOCALNRANKS=5";
    const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=2;OMPI_COMM_WORLD_SIZE=6;PMIX_RANK=2";
    const PYTORCH: &str = "RANK=3;WORLD_SIZE=7;MASTER_ADDR=n;MASTER_PORT=1";
    const KUBEFLOW: &str = "PET_NODE_RANK=3;PET_NNODES=4;PET_MASTER_ADDR=n;PET_MASTER_PORT=1";

    fn place(table: &str) -> Option<(Launcher, usize, usize)> {
        Place::of(&Env::of(table)).unwrap().map(|p| (p.launcher, p.rank, p.size))
    }

    /// Locates the last of a chain of processes, each given by its name and by the variables that it
    /// adds for its child. Slurm's daemon has none of its tasks' variables itself.
    fn below(chain: &[(&str, &str)]) -> (Option<Launcher>, Env) {
        let (mut table, mut ancestors) = (String::new(), Vec::new());
        for &(name, added) in chain {
            if name == "slurmstepd" {
                ancestors.clear();
            }
            let env = Env::of(if name == "slurmstepd" { "" } else { &table });
            ancestors.insert(0, Process { pid: u32::MAX, name: name.into(), env });
            table = format!("{table};{added}");
        }
        let (place, env) = locate_among(Env::of(&table), || ancestors).unwrap();
        (place.map(|place| place.launcher), env)
    }

    #[test]
    fn without_ancestors_one_launcher_gives_both_rank_and_size_in_a_fixed_order() {
        let layers = [
            ("PMIX_RANK=7", (RankOnly("PMIX_RANK"), 7, 8)),
            ("JSM_NAMESPACE_RANK=1;JSM_NAMESPACE_SIZE=2", (Jsrun, 1, 2)),
            ("FLUX_TASK_RANK=2;FLUX_JOB_SIZE=3", (Flux, 2, 3)),
            (PYTORCH, (PyTorch, 3, 7)),
            (KUBEFLOW, (Kubeflow, 3, 4)),
            (STEP, (Srun, 0, 4)),
            ("PMI_RANK=0;PMI_SIZE=4;PMI_FD=9", (SrunPmi, 0, 4)),
            (HYDRA, (Pmi, 1, 5)),
            (OPEN_MPI, (OpenMpi, 2, 6)),
            ("TORCHELASTIC_RUN_ID=none", (Torchrun, 3, 7)),
            ("SPMD_RANK= 04 ", (ByHand, 4, 8)),
        ];
        let mut table = "SPMD_SIZE=8;SPMD_ADDR=n:1".to_owned();
        for (variables, expected) in layers {
            table = format!("{table};{variables}");
            assert_eq!(place(&table), Some(expected));
        }
    }

    #[test]
    fn the_innermost_of_any_two_launchers_holds() {
        let torchrun = "TORCHELASTIC_RUN_ID=none;RANK=1;WORLD_SIZE=3";
        let launchers = [
            (("spmd", SPMD_RUN), SpmdRun),
            (("pt_elastic", torchrun), Torchrun),
            (("mpirun", OPEN_MPI), OpenMpi),
            (("hydra_pmi_proxy", HYDRA), Pmi),
            (("slurmstepd", STEP), Srun),
        ];
        for (outer, _) in launchers {
            for (inner, expected) in launchers.into_iter().filter(|&(inner, _)| inner != outer) {
                let (launcher, env) = below(&[outer, ("sh", ""), inner, ("sh", "")]);
                assert_eq!(launcher, Some(expected), "{inner:?} in {outer:?}");
                let inherited = ["SPMD_ADDR", "SPMD_SIZE", "SPMD_SECRET"].map(|name| env.has(name));
                assert_eq!(inherited, [expected == SpmdRun; 3]);
            }
        }
        assert_eq!(below(&[("slurmstepd", STEP), ("python", PYTORCH)]).0, Some(PyTorch));
        assert_eq!(below(&[("runc", KUBEFLOW), ("pt_elastic", torchrun)]).0, Some(Torchrun));
    }

    #[test]
    fn an_address_that_is_set_for_the_inner_job_is_kept() {
        let chain = [("spmd", SPMD_RUN), ("sh", "SPMD_ADDR=m:2"), ("mpirun", OPEN_MPI)];
        let (launcher, env) = below(&chain);
        assert_eq!((launcher, env.text("SPMD_ADDR").as_deref()), (Some(OpenMpi), Some("m:2")));
    }

    #[test]
    fn a_wrapper_may_map_or_restate_a_launchers_variables() {
        for daemon in [("slurmstepd", STEP), ("hydra_pmi_proxy", HYDRA), ("mpirun", OPEN_MPI)] {
            assert_eq!(below(&[daemon, ("sh", BY_HAND)]).0, Some(ByHand));
            // The wrapper has replaced itself with the program.
            assert_eq!(below(&[(daemon.0, &format!("{};{BY_HAND}", daemon.1))]).0, Some(ByHand));
        }
        let restated = format!("{PYTORCH};RANK=0;WORLD_SIZE=4");
        assert_eq!(below(&[("slurmstepd", STEP), ("sh", &restated)]).0, Some(Srun));
        let single = "OMPI_COMM_WORLD_RANK=0;OMPI_COMM_WORLD_SIZE=1";
        assert_eq!(below(&[("sh", BY_HAND), ("mpirun", single)]).0, Some(ByHand));
    }

    #[test]
    fn a_batch_script_that_a_rank_submits_is_no_rank() {
        for outer in [("spmd", SPMD_RUN), ("mpirun", OPEN_MPI), ("hydra_pmi_proxy", HYDRA)] {
            let (launcher, env) = below(&[outer, ("slurmstepd", "SLURM_PROCID=0"), ("sh", "")]);
            assert_eq!((launcher, env.has("SPMD_SIZE")), (None, false));
        }
    }

    #[test]
    fn these_run_alone() {
        let tables = [
            "",
            "SPMD_SIZE=4;SPMD_RANK= ",
            "SPMD_ADDR=n:1",
            "RANK=1;WORLD_SIZE=4",
            "PMIX_RANK=0",
            "PMIX_RANK=0;JSM_NAMESPACE_RANK=0;JSM_NAMESPACE_SIZE=1",
            "PET_NNODES=1;PET_NODE_RANK=0",
            &format!("{KUBEFLOW};SPMD_SIZE=4"),
            "PMIX_RANK=1;SPMD_SIZE=4",
            &format!("{PYTORCH};SPMD_SIZE=4"),
            &format!("{PYTORCH};RANK=0;WORLD_SIZE=1"),
            "SLURM_JOB_ID=7;SLURM_PROCID=0;SLURM_NTASKS=4",
            "SLURM_PROCID=0;SLURM_STEP_NUM_TASKS=1;SPMD_SIZE=4",
            "OMPI_COMM_WORLD_RANK=0;OMPI_COMM_WORLD_SIZE=1;SPMD_SIZE=4",
            &format!("{STEP};SLURM_PTY_PORT=40000"),
            &format!("{STEP};SLURM_PTY_PORT=40000;PMI_RANK=0;PMI_SIZE=4;PMI_FD=9"),
        ];
        for table in tables {
            assert_eq!(place(table), None, "{table}");
        }
        assert_eq!(place(&format!("{STEP};SPMD_SIZE=2")), Some((Srun, 0, 4)));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn under_a_pty_the_task_itself_and_tasks_without_a_terminal_are_ranks() {
        use std::process::{Command, Stdio};
        let mut task = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let table = |pid| format!("{STEP};SLURM_PTY_PORT=40000;SLURM_TASK_PID={pid}");
        assert_eq!(place(&table(task.id())), Some((Srun, 0, 4)));
        assert_eq!(place(&table(std::process::id())), Some((Srun, 0, 4)));
        task.wait().unwrap();
        assert_eq!(place(&format!("{};SLURM_PROCID=3", table(task.id()))), Some((Srun, 3, 4)));
    }

    #[test]
    fn nonsense_is_refused_by_name() {
        let cases = [
            ("SPMD_RANK=1", "SPMD_SIZE is not set"),
            ("SPMD_RANK=4;SPMD_SIZE=4", "SPMD_RANK is 4, but SPMD_SIZE is 4"),
            ("SPMD_RANK=-1;SPMD_SIZE=4", "SPMD_RANK is \"-1\""),
            ("SPMD_RANK=$(INDEX);SPMD_SIZE=4", "SPMD_RANK is \"$(INDEX)\""),
            ("SPMD_RANK=0;SPMD_SIZE=0", "SPMD_SIZE is \"0\""),
            ("SPMD_SIZE=4;SPMD_ADDR=n:1", "not SPMD_RANK"),
            ("TORCHELASTIC_RUN_ID=none;WORLD_SIZE=2", "RANK is not set"),
            ("OMPI_COMM_WORLD_RANK=0;PMI_SIZE=2", "OMPI_COMM_WORLD_SIZE is not set"),
            ("PMI_RANK=x;PMI_SIZE=2", "PMI_RANK is \"x\""),
            ("PMI_PORT=n:1;PMI_ID=0", "without -pmi-port"),
            ("PMI_RANK=0", "give every rank SPMD_SIZE, and SPMD_ADDR"),
            ("PMIX_RANK=0;JSM_NAMESPACE_RANK=0", "give every rank SPMD_SIZE, and SPMD_ADDR"),
            ("PET_NNODES=2;PET_RDZV_ENDPOINT=n:1", "PET_NODE_RANK is not set"),
            ("PET_NNODES=1:4;PET_NODE_RANK=0", "PET_NNODES is \"1:4\""),
            ("PALS_RANKID=2", "PALS_RANKID makes this process rank 2"),
            ("FLUX_TASK_RANK=1;SPMD_ADDR=n:1", "give every rank SPMD_SIZE"),
        ];
        for (table, words) in cases {
            let text = Place::of(&Env::of(table)).unwrap_err().to_string();
            assert!(text.contains(words), "{text}");
        }
    }
}
