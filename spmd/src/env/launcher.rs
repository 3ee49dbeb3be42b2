//! Which launcher started this process, and as which rank.

use std::fmt;

use spmd_core::Result;

use super::{Env, invalid, procfs};

/// This process's place in a job of processes.
#[derive(Debug, PartialEq)]
pub(crate) struct Place {
    pub(crate) launcher: Launcher,
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Launcher {
    /// Our own variables: `spmd run`, Kubernetes, or a user's script.
    Spmd,
    Torchrun,
    OpenMpi,
    /// MPICH's Hydra, or `srun --mpi=pmi2`.
    Pmi,
    Srun,
}

impl Place {
    /// `None` if this process was started alone.
    pub(crate) fn read(env: &Env) -> Result<Option<Self>> {
        let Some(launcher) = Launcher::detect(env)? else { return Ok(None) };
        let (rank_name, size_name) = launcher.variables();
        let missing = |name| invalid(format_args!("{name} is not set, though {launcher} needs it"));
        let rank = env.number(rank_name)?.ok_or_else(|| missing(rank_name))?;
        let size = env.count(size_name)?.ok_or_else(|| missing(size_name))?;
        if rank >= size {
            return Err(invalid(format_args!(
                "{rank_name} is {rank}, but {size_name} is {size}, and ranks count from 0"
            )));
        }
        Ok(Some(Self { launcher, rank, size }))
    }

    /// What all ranks of this job have in common, and other jobs do not, as far as variables tell.
    pub(crate) fn job(&self, env: &Env) -> String {
        let names: &[_] = match self.launcher {
            Launcher::Spmd | Launcher::Pmi => &[],
            Launcher::Torchrun => {
                &["TORCHELASTIC_RUN_ID", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"]
            }
            // Open MPI 4 makes its namespace from only 16 bits, so add the address of `mpirun`.
            Launcher::OpenMpi => &["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"],
            Launcher::Srun => &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        };
        names.iter().filter_map(|name| env.text(name)).collect::<Vec<_>>().join(" ")
    }
}

impl Launcher {
    /// The innermost launcher, since each may be started by one further down this list, and passes
    /// that one's variables on.
    fn detect(env: &Env) -> Result<Option<Self>> {
        let set = |name| env.text(name).is_some();
        Ok(Some(if set("SPMD_RANK") {
            Self::Spmd
        } else if set("TORCHELASTIC_RUN_ID") {
            Self::Torchrun
        } else if set("OMPI_COMM_WORLD_RANK") {
            Self::OpenMpi
        } else if set("PMI_RANK") {
            Self::Pmi
        } else if set("PMI_PORT") && set("PMI_ID") {
            return Err(invalid(
                "PMI_PORT is set, but not PMI_RANK; start mpiexec without -pmi-port",
            ));
        } else if in_slurm_step(env) {
            Self::Srun
        } else if set("SPMD_SIZE") && set("SPMD_ADDR") {
            return Err(invalid(
                "SPMD_SIZE and SPMD_ADDR are set, but not SPMD_RANK; set it to this process's \
                 rank, or unset SPMD_ADDR to run on threads",
            ));
        } else {
            return Ok(None);
        }))
    }

    /// The names of the rank and of the size.
    pub(crate) fn variables(self) -> (&'static str, &'static str) {
        match self {
            Self::Spmd => ("SPMD_RANK", "SPMD_SIZE"),
            Self::Torchrun => ("RANK", "WORLD_SIZE"),
            Self::OpenMpi => ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
            Self::Pmi => ("PMI_RANK", "PMI_SIZE"),
            Self::Srun => ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        }
    }
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Spmd => "SPMD_RANK",
            Self::Torchrun => "torchrun",
            Self::OpenMpi => "Open MPI's mpirun",
            Self::Pmi => "a PMI launcher",
            Self::Srun => "srun",
        })
    }
}

/// Whether this program runs once for each task of a Slurm step. Slurm's variables are passed on so
/// freely that they cannot settle it, so this also looks at the task: the process that Slurm started.
fn in_slurm_step(env: &Env) -> bool {
    // Not `SLURM_PROCID`, which a batch script has too, though it is one process.
    if env.text("SLURM_STEP_NUM_TASKS").is_none() {
        return false;
    }
    if env.text("SLURM_PROCID").is_some_and(|rank| rank != "0") {
        return true;
    }
    let task = env.text("SLURM_TASK_PID").and_then(|pid| pid.parse().ok());
    // A script that was submitted from a step has that step's variables.
    let daemon = task.and_then(procfs::parent).and_then(procfs::command_line);
    let in_batch_script = daemon.is_some_and(|title| title.contains(".batch]"));
    // A program typed into `srun --pty bash` is one process. An `srun` typed there passes the
    // variable on, but its tasks read no terminal.
    let in_shell = env.text("SLURM_PTY_PORT").is_some()
        && task.and_then(procfs::input).is_none_or(|input| input.starts_with("/dev/pts"));
    !in_batch_script && !in_shell
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: &str = "SLURM_PROCID=0;SLURM_NTASKS=9;SLURM_STEP_NUM_TASKS=4";

    fn place(table: &str) -> Option<(Launcher, usize, usize)> {
        Place::read(&Env::of(table)).unwrap().map(|p| (p.launcher, p.rank, p.size))
    }

    #[test]
    fn the_innermost_launcher_gives_both_rank_and_size() {
        let layers = [
            (STEP, (Launcher::Srun, 0, 4)),
            ("PMI_RANK=1;PMI_SIZE=5", (Launcher::Pmi, 1, 5)),
            ("OMPI_COMM_WORLD_RANK=2;OMPI_COMM_WORLD_SIZE=6", (Launcher::OpenMpi, 2, 6)),
            ("TORCHELASTIC_RUN_ID=none;RANK=3;WORLD_SIZE=7", (Launcher::Torchrun, 3, 7)),
            ("SPMD_RANK= 04 ", (Launcher::Spmd, 4, 8)),
        ];
        let mut table = "SPMD_SIZE=8;SPMD_ADDR=n:1".to_owned();
        for (variables, expected) in layers {
            table = format!("{table};{variables}");
            assert_eq!(place(&table), Some(expected));
        }
    }

    #[test]
    fn these_are_one_process() {
        let tables = [
            "",
            "SPMD_SIZE=4;SPMD_RANK= ",
            "SPMD_ADDR=n:1",
            "RANK=1;WORLD_SIZE=4",
            "SLURM_JOB_ID=7;SLURM_PROCID=0;SLURM_NTASKS=4",
            &format!("{STEP};SLURM_PTY_PORT=40000"),
        ];
        for table in tables {
            assert_eq!(place(table), None, "{table}");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn tasks_of_an_srun_typed_into_an_srun_shell_are_ranks() {
        use std::process::{Command, Stdio};
        let mut task = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let table = format!("{STEP};SLURM_PTY_PORT=40000;SLURM_TASK_PID={}", task.id());
        assert_eq!(place(&table), Some((Launcher::Srun, 0, 4)));
        task.wait().unwrap();
        assert_eq!(place(&format!("{table};SLURM_PROCID=3")), Some((Launcher::Srun, 3, 4)));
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
        ];
        for (table, words) in cases {
            let text = Place::read(&Env::of(table)).unwrap_err().to_string();
            assert!(text.contains(words), "{text}");
        }
    }
}
