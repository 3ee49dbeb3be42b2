//! Where a job's report goes: standard error for the table, and a file for the timeline.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{self, Path, PathBuf};

use crate::job::Job;
use crate::{ROOT, chrome, svg, table};

/// What the ranks record, and what is reported at the end.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    /// The program can ask for its own profile.
    pub profile: bool,
    /// Rank 0 prints the job's table.
    pub table: bool,
    /// The file for the job's timeline.
    pub trace: Option<PathBuf>,
}

/// Why the timeline cannot be written.
#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    /// The file's name tells no format.
    #[error(
        "the timeline's file (SPMD_TRACE) is {0:?}, but must end in .json, for Perfetto, or in \
         .svg, for a picture"
    )]
    UnknownFormat(PathBuf),
    /// The system refused the file.
    #[error("cannot write the timeline (SPMD_TRACE) to {0:?}: {1}")]
    Unwritable(PathBuf, io::Error),
}

type Format = fn(&Job, &mut dyn Write) -> io::Result<()>;

impl Outputs {
    /// Whether anything is recorded.
    pub fn is_on(&self) -> bool {
        self.profile || self.is_for_job()
    }

    pub(crate) fn is_for_job(&self) -> bool {
        self.table || self.trace.is_some()
    }

    /// Checks that the file's name tells its format.
    pub fn validate(&self) -> Result<(), OutputError> {
        if let Some(path) = &self.trace {
            format_of(path)?;
        }
        Ok(())
    }

    /// Fixes the file's place before the program can change its directory. Rank 0 also creates it,
    /// so that a path that cannot be written is an error at the start.
    pub fn prepare(&mut self, rank: usize) -> Result<(), OutputError> {
        let Some(path) = &mut self.trace else { return Ok(()) };
        *path = path::absolute(&path).map_err(|why| unwritable(path, why))?;
        if rank == ROOT {
            File::create(&path).map_err(|why| unwritable(path, why))?;
        }
        Ok(())
    }

    /// Prints the table and writes the timeline, as far as they are wanted.
    pub(crate) fn write(&self, rank: usize, job: &Job) -> Result<(), OutputError> {
        if self.table && rank == ROOT {
            let text = table::of(&job.title(), &job.profiles());
            let missing = job.missing().map(|sentence| sentence + "\n").unwrap_or_default();
            // A closed standard error is no reason to fail a job that has finished.
            let _ = io::stderr().write_all((text + &missing).as_bytes());
        }
        let Some(whole) = &self.trace else { return Ok(()) };
        let path = if job.has_failed { beside(whole, rank) } else { whole.clone() };
        let is_unused = |file: fs::Metadata| file.is_file() && file.len() == 0;
        if job.has_failed && rank == ROOT && fs::symlink_metadata(whole).is_ok_and(is_unused) {
            let _ = fs::remove_file(whole);
        }
        let format = format_of(whole)?;
        let written = File::create(&path).map(BufWriter::new).and_then(|mut file| {
            format(job, &mut file)?;
            file.flush()
        });
        written.map_err(|why| unwritable(&path, why))
    }
}

fn format_of(path: &Path) -> Result<Format, OutputError> {
    match path.extension() {
        Some(extension) if extension.eq_ignore_ascii_case("json") => Ok(chrome::write),
        Some(extension) if extension.eq_ignore_ascii_case("svg") => Ok(svg::write),
        _ => Err(OutputError::UnknownFormat(path.into())),
    }
}

/// `trace.rank3.json` for `trace.json`.
fn beside(path: &Path, rank: usize) -> PathBuf {
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    path.with_extension(format!("rank{rank}.{extension}"))
}

fn unwritable(path: &Path, why: io::Error) -> OutputError {
    OutputError::Unwritable(path.into(), why)
}
