//! Chooses the process's MPI library, and loads it.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use spmd_core::Result;

use crate::ffi::{Library, SharedObject, symbol};
use crate::invalid;
use crate::launcher::{Family, Launcher};

/// Every MPI library has it, and nothing that only imitates a few calls does.
const MARK: &CStr = c"PMPI_Init_thread";

/// The names under which each kind of library is installed, the most particular first.
#[cfg(not(target_vendor = "apple"))]
const NAMES: [(Option<Family>, &str); 5] = [
    (Some(Family::OpenMpi), "libmpi.so.40"),
    (Some(Family::Mpich), "libmpi_cray.so.12"),
    (Some(Family::Mpich), "libmpi.so.12"),
    (Some(Family::Mpich), "libmpich.so.12"),
    (None, "libmpi_abi.so.1"),
];
#[cfg(target_vendor = "apple")]
const NAMES: [(Option<Family>, &str); 3] = [
    (Some(Family::OpenMpi), "libmpi.40.dylib"),
    (Some(Family::Mpich), "libmpi.12.dylib"),
    (None, "libmpi_abi.1.dylib"),
];

const ADVICE: &str = "set SPMD_MPI to the path of the launcher's own library, such as \
    /opt/mpi/lib/libmpi.so";

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// The library that `SPMD_MPI` names, or else the one that is loaded, or else the launcher's.
pub(crate) fn library(launcher: &Launcher) -> Result<&'static Library> {
    if let Some(library) = loaded_library()? {
        return Ok(library);
    }
    let object = match named_file() {
        Some(path) => load_named(&path)?,
        None => search(launcher)?,
    };
    object.publish();
    identified()
}

/// A process can have only one, because all have the same names for their functions.
pub(crate) fn loaded_library() -> Result<Option<&'static Library>> {
    if let Some(library) = LIBRARY.get() {
        return Ok(Some(library));
    }
    let named = named_file();
    if symbol(MARK).is_none() {
        // An interpreter keeps the symbols of what it loads to itself.
        let usual = NAMES.iter().map(|(_, name)| Path::new(name));
        let mut loaded =
            named.as_deref().into_iter().chain(usual).filter_map(SharedObject::if_loaded);
        let Some(object) = loaded.find(|object| object.has(MARK)) else { return Ok(None) };
        object.publish();
    }
    let library = identified()?;
    match named.filter(|path| !SharedObject::if_loaded(path).is_some_and(|it| it.has(MARK))) {
        Some(path) => Err(invalid(format_args!(
            "SPMD_MPI is {path:?}, but this process has loaded {} from another file, and cannot \
             have two; set SPMD_MPI=on",
            library.version()
        ))),
        None => Ok(Some(library)),
    }
}

fn identified() -> Result<&'static Library> {
    let library = Library::of_process()
        .map_err(|why| invalid(format_args!("the MPI library {why}; {ADVICE}")))?;
    Ok(LIBRARY.get_or_init(|| library))
}

/// `SPMD_MPI`, unless it is a mere word such as `on`.
fn named_file() -> Option<PathBuf> {
    let value = std::env::var_os("SPMD_MPI")?;
    let path = value.to_str().map_or_else(|| PathBuf::from(&value), |text| text.trim().into());
    path.to_string_lossy().contains(['/', '.']).then_some(path)
}

fn load_named(path: &Path) -> Result<SharedObject> {
    let problem = match SharedObject::load(path) {
        Ok(object) if object.has(MARK) => return Ok(object),
        Ok(_) => "is no MPI library".to_owned(),
        Err(why) => format!("cannot be loaded ({why})"),
    };
    Err(invalid(format_args!("SPMD_MPI is {path:?}, which {problem}; {ADVICE}")))
}

/// Looks beside the launcher first, since the loader's path may lead to another installation.
fn search(launcher: &Launcher) -> Result<SharedObject> {
    let mut names = Vec::from(NAMES);
    names.retain(|(family, _)| family.is_none_or(|family| launcher.may_start(family)));
    names.sort_by_key(|(family, _)| !family.is_some_and(|family| launcher.suggests(family)));
    let folders = launcher.library_folders();
    let beside = folders.iter().flat_map(|folder| names.iter().map(|(_, name)| folder.join(name)));
    let anywhere = names.iter().map(|(_, name)| PathBuf::from(name));
    let mut problems = String::new();
    for file in beside.filter(|file| file.exists()).chain(anywhere) {
        match SharedObject::load(&file) {
            Ok(object) if object.has(MARK) => {
                log::info!("loading MPI from {}", file.display());
                return Ok(object);
            }
            Ok(_) => problems += &format!("\n  {}: no MPI library", file.display()),
            Err(why) => problems += &format!("\n  {why}"),
        }
    }
    Err(invalid(format_args!(
        "found no MPI library; {ADVICE}, or add its folder to LD_LIBRARY_PATH, or set SPMD_MPI=off{problems}"
    )))
}
