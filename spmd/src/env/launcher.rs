//! The launchers that spmd knows, and which of them started this process.
//!
//! A launcher passes its own environment on, so a process may have the variables of several. The
//! innermost launcher is the one whose variables appear last on the way from the process's oldest
//! ancestor down to itself.

use std::fmt;

use super::procfs::Process;
use super::slurm;
use super::variables::Env;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Launcher {
    /// The command `spmd run`.
    SpmdRun,
    /// A user's script or a Kubernetes manifest, which sets the same variables as `spmd run`.
    ByHand,
    Torchrun,
    OpenMpi,
    /// MPICH's Hydra, and launchers that work like it.
    Pmi,
    /// `srun --mpi=pmi2`.
    SrunPmi,
    Srun,
    /// Kubeflow, which sets torchrun's arguments in each pod, for a program that runs without it.
    Kubeflow,
    /// Those that set PyTorch's variables without being torchrun.
    PyTorch,
    /// Flux, when it offers no PMI.
    Flux,
    Jsrun,
    /// A launcher that gives a rank in this variable, but no size and no way to find rank 0.
    RankOnly(&'static str),
}

use Launcher::*;

/// The order of preference where the ancestors do not show which launcher is the innermost.
const ORDER: [Launcher; 16] = [
    SpmdRun,
    ByHand,
    Torchrun,
    OpenMpi,
    Pmi,
    SrunPmi,
    Srun,
    Kubeflow,
    PyTorch,
    Flux,
    Jsrun,
    RankOnly("PMI_RANK"),
    RankOnly("PMIX_RANK"),
    RankOnly("PALS_RANKID"),
    RankOnly("FLUX_TASK_RANK"),
    RankOnly("JSM_NAMESPACE_RANK"),
];

const HYDRA_DAEMON: &str = "hydra_pmi_proxy";

impl Launcher {
    /// The launchers whose variables are set, in order of preference.
    pub(super) fn candidates(env: &Env) -> Vec<Self> {
        let in_step = slurm::runs_in_every_task(env);
        let slurms_pmi = slurm::provides_pmi(env);
        let has_all = |names: &[&str]| names.iter().all(|name| env.has(name));
        let like_pytorch = has_all(&["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"]);
        let is_set = |launcher: &Self| match *launcher {
            SpmdRun => env.has("SPMD_RANK") && env.has("SPMD_INTERNAL_REPORTS"),
            ByHand => env.has("SPMD_RANK") && !env.has("SPMD_INTERNAL_REPORTS"),
            Torchrun => env.has("TORCHELASTIC_RUN_ID"),
            OpenMpi => env.has("OMPI_COMM_WORLD_RANK"),
            Pmi if env.has("PMI_RANK") => {
                env.has("PMI_SIZE") && (env.has("MPI_LOCALNRANKS") || !slurms_pmi)
            }
            Pmi => env.has("PMI_PORT") && env.has("PMI_ID"),
            // Some sites' `srun` sets PMI's rank and size, but offers no socket.
            SrunPmi => in_step && slurms_pmi && env.has("PMI_FD"),
            Srun => in_step,
            // Where both are set, `WORLD_SIZE` counts the processes that torchrun would start.
            Kubeflow => {
                env.has("PET_NNODES")
                    && !launcher.started_one(env)
                    && (has_all(&["PET_NODE_RANK", "PET_MASTER_ADDR"]) || !like_pytorch)
            }
            PyTorch => like_pytorch && !launcher.started_one(env),
            Flux | Jsrun => has_all(&[launcher.rank_variable(), launcher.size_variable()]),
            RankOnly("PMI_RANK") => env.has("PMI_RANK") && !env.has("PMI_SIZE"),
            RankOnly(variable) => env.has(variable),
        };
        ORDER.into_iter().filter(is_set).collect()
    }

    /// The candidate that started this process. `None` if the variables of all were only carried
    /// along, as they are into a batch script that a rank submits.
    pub(super) fn choose(candidates: &[Self], env: &Env, ancestors: &[Process]) -> Option<Self> {
        let preferred = *candidates.first()?;
        let first_that =
            |test: &dyn Fn(Self) -> bool| candidates.iter().copied().find(|&l| test(l));
        for ancestor in ancestors {
            let is_new = |launcher: Self| !launcher.same_rank(env, &ancestor.env);
            // These two daemons are handed the environment for their tasks, so every variable looks
            // new below them. Only those that a wrapper can have set before its `exec` may be.
            let innermost = match ancestor.name.as_str() {
                slurm::DAEMON => {
                    return first_that(&|l| matches!(l, ByHand | SrunPmi | Srun | PyTorch));
                }
                HYDRA_DAEMON => first_that(&|l| l == Pmi || (l == ByHand && is_new(l))),
                _ => first_that(&is_new),
            };
            if let Some(innermost) = innermost {
                return Some(if innermost.only_wraps(preferred, env) {
                    preferred
                } else {
                    innermost
                });
            }
        }
        Some(preferred)
    }

    /// The name of the variable with the rank.
    pub(crate) fn rank_variable(self) -> &'static str {
        match self {
            SpmdRun | ByHand => "SPMD_RANK",
            Torchrun | PyTorch => "RANK",
            OpenMpi => "OMPI_COMM_WORLD_RANK",
            Pmi | SrunPmi => "PMI_RANK",
            Srun => "SLURM_PROCID",
            Kubeflow => "PET_NODE_RANK",
            Flux => "FLUX_TASK_RANK",
            Jsrun => "JSM_NAMESPACE_RANK",
            RankOnly(variable) => variable,
        }
    }

    pub(super) fn size_variable(self) -> &'static str {
        match self {
            SpmdRun | ByHand | RankOnly(_) => "SPMD_SIZE",
            Torchrun | PyTorch => "WORLD_SIZE",
            OpenMpi => "OMPI_COMM_WORLD_SIZE",
            Pmi | SrunPmi => "PMI_SIZE",
            Srun => "SLURM_STEP_NUM_TASKS",
            Kubeflow => "PET_NNODES",
            Flux => "FLUX_JOB_SIZE",
            Jsrun => "JSM_NAMESPACE_SIZE",
        }
    }

    /// The name of the variable with the number of ranks on this host.
    pub(crate) fn local_size_variable(self) -> Option<&'static str> {
        match self {
            Torchrun | PyTorch => Some("LOCAL_WORLD_SIZE"),
            OpenMpi => Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
            Pmi => Some("MPI_LOCALNRANKS"),
            Jsrun => Some("JSM_NAMESPACE_LOCAL_SIZE"),
            SpmdRun | ByHand | SrunPmi | Srun | Kubeflow | Flux | RankOnly(_) => None,
        }
    }

    /// A name that all ranks of the job have and other jobs lack, as far as the variables tell.
    pub(crate) fn job(self, env: &Env) -> String {
        let names: &[_] = match self {
            SpmdRun | ByHand | Pmi => &[],
            // Each of torchrun's agents counts restarts for itself, so the count cannot be used.
            Torchrun => &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
            PyTorch => &["MASTER_PORT"],
            Kubeflow => &["PET_MASTER_PORT"],
            Flux => &["FLUX_JOB_ID"],
            Jsrun => &["LSB_JOBID", "PMIX_NAMESPACE"],
            // Open MPI 4 makes its namespace from only 16 bits, so add the address of `mpirun`.
            OpenMpi => &["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"],
            SrunPmi | Srun => &["SLURM_JOB_ID", "SLURM_STEP_ID"],
            RankOnly("PMIX_RANK") => &["PMIX_NAMESPACE"],
            RankOnly(_) => &[],
        };
        names.iter().filter_map(|name| env.text(name)).collect::<Vec<_>>().join(" ")
    }

    /// Whether this launcher gives the same rank of the same job in both environments.
    pub(super) fn same_rank(self, ours: &Env, theirs: &Env) -> bool {
        let same = |name| ours.text(name) == theirs.text(name);
        same(self.rank_variable())
            && self.job(ours) == self.job(theirs)
            && (self != SpmdRun || same("SPMD_INTERNAL_REPORTS"))
    }

    /// Whether a process is this launcher's own, with the ranks of its host as its children.
    pub(super) fn is_daemon(self, process: &Process) -> bool {
        let names: &[_] = match self {
            Torchrun => &["pt_elastic", "torchrun"],
            OpenMpi => &["mpirun", "mpiexec", "orterun", "orted", "prterun", "prted"],
            Pmi => &[HYDRA_DAEMON],
            SrunPmi | Srun => &[slurm::DAEMON],
            SpmdRun | ByHand | Kubeflow | PyTorch | Flux | Jsrun | RankOnly(_) => &[],
        };
        // Debian adds a suffix, as in `mpirun.openmpi`.
        names.contains(&process.name.trim_end_matches(".openmpi"))
    }

    /// Whether this launcher is Flux, or the PMI that Flux offers.
    pub(crate) fn is_flux(self, env: &Env) -> bool {
        let same = |ours, theirs| env.has(theirs) && env.text(ours) == env.text(theirs);
        matches!(self, Flux | Pmi)
            && !(self == Pmi && env.has("MPI_LOCALNRANKS"))
            && same(self.rank_variable(), Flux.rank_variable())
            && same(self.size_variable(), Flux.size_variable())
    }

    /// Whether this launcher may confine a process to some of its host's cores unasked.
    pub(super) fn binds(self) -> bool {
        !matches!(self, SpmdRun | ByHand | Torchrun | Kubeflow | PyTorch)
    }

    pub(super) fn started_one(self, env: &Env) -> bool {
        !matches!(self, RankOnly(_)) && env.count(self.size_variable()).is_ok_and(|n| n == Some(1))
    }

    /// Whether this launcher stands between `outer` and its rank without starting a job: it has
    /// started a single process, or it is a script that restates the rank for PyTorch.
    fn only_wraps(self, outer: Self, env: &Env) -> bool {
        let place = |of: Self| (env.text(of.rank_variable()), env.text(of.size_variable()));
        self.started_one(env) || (self == PyTorch && place(self) == place(outer))
    }
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            SpmdRun | ByHand => "SPMD_RANK",
            Torchrun => "torchrun",
            OpenMpi => "Open MPI's mpirun",
            Pmi => "a PMI launcher",
            SrunPmi | Srun => "srun",
            Kubeflow => "PET_NODE_RANK and PET_NNODES",
            Flux => "Flux",
            Jsrun => "jsrun",
            PyTorch => "RANK and WORLD_SIZE",
            RankOnly(variable) => variable,
        })
    }
}
