//! The launcher that has started this process, and whether a library belongs to it.
//!
//! A library that cannot talk to the launcher aborts, or makes each process a job of its own. So
//! what can be told is checked before MPI starts, and the job's size afterwards.

use std::fs;
use std::path::{Path, PathBuf};

use spmd_core::Result;

use crate::invalid;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    OpenMpi,
    Mpich,
}

#[derive(Debug, Default)]
pub(crate) struct Launcher {
    /// If it is the launcher of one family of libraries, and starts no others.
    family: Option<Family>,
    /// Whether it is that of Open MPI up to version 4, which was replaced in version 5.
    is_orte: bool,
    /// The family that speaks its protocol in the usual builds.
    suggested: Option<Family>,
    /// Whether it offers MPI any way for the processes to find each other.
    serves_mpi: bool,
    /// The number of processes that it has started, and the variable that says so.
    size: Option<(usize, &'static str)>,
    /// Its program on this host.
    daemon: Option<PathBuf>,
}

/// The variables with which launchers give a rank and a size, in order of preference.
const PLACES: [(&str, &str); 5] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SPMD_RANK", "SPMD_SIZE"),
    ("TORCHELASTIC_RUN_ID", "WORLD_SIZE"),
    ("SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS"),
];

impl Launcher {
    pub(crate) fn of_process() -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|it| !it.trim().is_empty());
        Self::new(&variable, nearest_daemon())
    }

    fn new(variable: &dyn Fn(&str) -> Option<String>, daemon: Option<PathBuf>) -> Self {
        let has = |name| variable(name).is_some();
        // The variables of an outer launcher are passed on, so the daemon knows better.
        let family = match daemon.as_deref().and_then(family_of) {
            None if has("OMPI_COMM_WORLD_RANK") => Some(Family::OpenMpi),
            None if has("MPI_LOCALNRANKS") => Some(Family::Mpich),
            family => family,
        };
        let is_orte = match daemon.as_deref().and_then(name_of) {
            Some(name) => name.starts_with("orte"),
            None => has("OMPI_MCA_orte_hnp_uri"),
        };
        let (has_pmix, has_pmi) = (has("PMIX_RANK"), has("PMI_RANK") || has("PMI_PORT"));
        let suggested = match family {
            None if has_pmi => Some(Family::Mpich),
            None if has_pmix => Some(Family::OpenMpi),
            family => family,
        };
        let places = match family {
            Some(Family::OpenMpi) => &PLACES[..1],
            Some(Family::Mpich) => &PLACES[1..2],
            // The shell of `srun --pty` has the size of a step whose other tasks do not run its commands.
            None if has("SLURM_PTY_PORT") => &PLACES[2..4],
            None => &PLACES,
        };
        let size = places
            .iter()
            .find(|(rank, _)| has(rank))
            .and_then(|&(_, name)| Some((variable(name)?.trim().parse().ok()?, name)));
        let serves_mpi = family.is_some() || has_pmix || has_pmi;
        Self { family, is_orte, suggested, serves_mpi, size, daemon }
    }

    pub(crate) fn may_start(&self, family: Family) -> bool {
        self.family.is_none_or(|own| own == family)
    }

    pub(crate) fn suggests(&self, family: Family) -> bool {
        self.suggested == Some(family)
    }

    /// Where its installation keeps libraries, if that is not the system's own.
    pub(crate) fn library_folders(&self) -> Vec<PathBuf> {
        let prefix = self.daemon.as_deref().and_then(|program| program.ancestors().nth(2));
        let prefix = prefix.filter(|&prefix| prefix != Path::new("/usr"));
        let folders = ["lib", "lib64", "lib/release"];
        prefix.map_or_else(Vec::new, |prefix| folders.map(|folder| prefix.join(folder)).into())
    }

    /// `library` is its name and version.
    pub(crate) fn check_before_start(&self, library: &str) -> Result<()> {
        let major = library.strip_prefix("Open MPI v").and_then(|it| it.split('.').next());
        let needs_orte = major.and_then(|major| major.parse::<u32>().ok()).map(|major| major < 5);
        let is_mpich = library.contains("MPICH") || library.starts_with("Intel");
        let launcher = match (self.family, self.size) {
            (Some(Family::Mpich), _) if major.is_some() => "MPICH's mpiexec",
            (Some(Family::OpenMpi), _) if is_mpich || needs_orte == Some(!self.is_orte) => {
                if self.is_orte { "the mpirun of Open MPI 4" } else { "the mpirun of Open MPI 5" }
            }
            (None, Some((size @ 2.., variable))) if !self.serves_mpi => {
                return Err(invalid(format_args!(
                    "{variable} says that this is one of {size} processes, but their launcher does \
                     not serve MPI; use mpirun, or srun with --mpi=pmix or --mpi=pmi2, or set \
                     SPMD_MPI=off"
                )));
            }
            _ => return Ok(()),
        };
        Err(invalid(format_args!(
            "the MPI library is {library}, but this process was started by {launcher}; set \
             SPMD_MPI to the path of that launcher's library, or use the library's own launcher"
        )))
    }

    /// `size` is that of the job which the library has joined.
    pub(crate) fn check_size(&self, size: usize, library: &str) -> Result<()> {
        match self.size {
            Some((started @ 2.., variable)) if size == 1 => Err(invalid(format_args!(
                "{variable} says that this is one of {started} processes, but {library} finds it \
                 alone, so it does not belong to the launcher; set SPMD_MPI to the path of the \
                 launcher's library, or use the library's own launcher"
            ))),
            _ => Ok(()),
        }
    }
}

/// The program of the nearest ancestor that is an MPI launcher's. Only Linux shows them.
fn nearest_daemon() -> Option<PathBuf> {
    let parent = |process: &String| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    let ancestors = std::iter::successors(parent(&"self".to_owned()), parent);
    let mut programs = ancestors.filter_map(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok());
    programs.find(|program| family_of(program).is_some())
}

fn family_of(program: &Path) -> Option<Family> {
    match name_of(program)? {
        "orterun" | "orted" | "prte" | "prted" | "prterun" => Some(Family::OpenMpi),
        "hydra_pmi_proxy" => Some(Family::Mpich),
        _ => None,
    }
}

fn name_of(program: &Path) -> Option<&str> {
    program.file_name()?.to_str()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4 PMIX_RANK=0";
    const HYDRA: &str = "PMI_RANK=0 PMI_SIZE=1 MPI_LOCALNRANKS=1";
    const STEP: &str = "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3";
    const LIBRARIES: [&str; 3] = ["Open MPI v4.1.4", "Open MPI v5.0.11", "MPICH Version: 4.0.2"];

    fn launcher(variables: &[&str], daemon: Option<&str>) -> Launcher {
        let words = || variables.iter().flat_map(|words| words.split(' '));
        let variable = |name: &str| {
            words().find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
        };
        Launcher::new(&variable, daemon.map(PathBuf::from))
    }

    #[test]
    fn a_launcher_takes_only_its_own_library() {
        let cases: [(&[_], _, _); 8] = [
            (&[OPEN_MPI], Some("/usr/bin/orterun"), [true, false, false]),
            (&[OPEN_MPI, HYDRA], Some("/opt/bin/prted"), [false, true, false]),
            (&[OPEN_MPI, HYDRA], Some("/opt/bin/hydra_pmi_proxy"), [false, false, true]),
            (&[HYDRA], None, [false, false, true]),
            (&[STEP, "PMIX_RANK=0"], None, [true; 3]),
            (&[STEP, "SLURM_PTY_PORT=1"], None, [true; 3]),
            (&[STEP], None, [false; 3]),
            (&["SPMD_RANK=0 SPMD_SIZE=2"], None, [false; 3]),
        ];
        for (variables, daemon, expected) in cases {
            let launcher = launcher(variables, daemon);
            let taken = LIBRARIES.map(|library| launcher.check_before_start(library).is_ok());
            assert_eq!(taken, expected, "{launcher:?}");
        }
    }

    #[test]
    fn a_job_of_one_is_refused_if_the_innermost_launcher_started_more() {
        let error = launcher(&[STEP, "PMIX_RANK=0"], None).check_size(1, "MPICH").unwrap_err();
        assert!(error.to_string().contains("SLURM_STEP_NUM_TASKS"), "{error}");
        launcher(&[STEP, OPEN_MPI, HYDRA], Some("hydra_pmi_proxy")).check_size(1, "MPICH").unwrap();
    }

    #[test]
    fn libraries_are_looked_for_beside_a_launcher_that_is_not_the_systems() {
        let folders = |daemon| launcher(&[], Some(daemon)).library_folders();
        assert_eq!(folders("/opt/mpi/bin/prted")[0], Path::new("/opt/mpi/lib"));
        assert!(folders("/usr/bin/orted").is_empty());
    }
}
