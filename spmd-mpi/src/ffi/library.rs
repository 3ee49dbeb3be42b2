//! The process's MPI library: which kind it is, its start and end, and its Fortran handles.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::OnceLock;

use spmd_core::{Error, ErrorKind, Result};

use super::abi::{self, Abi, Constant, TEXT_BYTES};
use super::comm::Comm;
use super::functions::{Functions, Handle, Table, call};
use super::system::symbol;
use crate::invalid;

pub(crate) struct Library {
    pub(super) functions: Functions,
    pub(super) abi: &'static Abi,
    pub(super) byte: Handle,
    pub(super) errors_return: Handle,
    comm_world: Handle,
    comm_self: Handle,
    comm_null: Handle,
    to_and_from_fortran: Option<(ToFortran, FromFortran)>,
}

type ToFortran = unsafe extern "C" fn(usize) -> c_int;
type FromFortran = unsafe extern "C" fn(c_int) -> usize;

/// Which threads may call MPI.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Threads {
    /// The one that started it.
    Main,
    OneAtATime,
    All,
}

static BEFORE_FINALIZE: OnceLock<fn()> = OnceLock::new();

impl Library {
    /// The library whose symbols the process has. The error completes "the library …".
    pub(crate) fn of_process() -> Result<Self, String> {
        let abi = identify().ok_or("has neither Open MPI's ABI, MPICH's nor that of MPI 5")?;
        let functions = match abi.has_int_handles {
            true => Table::find().map(Functions::IntHandles),
            false => Table::find().map(Functions::PointerHandles),
        };
        let address = |name: &CStr| symbol(name).ok_or_else(|| format!("lacks {name:?}"));
        let handle = |constant| match constant {
            Constant::Number(number) if abi.has_int_handles => Ok(Handle::from(number)),
            Constant::Number(number) => Ok(Handle::from(number as usize)),
            Constant::Address(name) => address(name).map(|it| it.expose_provenance().get().into()),
        };
        let to_and_from_fortran = match abi.to_and_from_fortran {
            // SAFETY: the standard gives them these signatures, and their ABIs have pointers as handles.
            Some([to, from]) => Some(unsafe {
                (
                    transmute::<*mut c_void, ToFortran>(address(to)?.as_ptr()),
                    transmute::<*mut c_void, FromFortran>(address(from)?.as_ptr()),
                )
            }),
            None => None,
        };
        Ok(Self {
            functions: functions.map_err(|name| format!("lacks {name}, which is part of MPI 3"))?,
            abi,
            byte: handle(abi.byte)?,
            errors_return: handle(abi.errors_return)?,
            comm_world: handle(abi.comm_world)?,
            comm_self: handle(abi.comm_self)?,
            comm_null: handle(abi.comm_null)?,
            to_and_from_fortran,
        })
    }

    /// Its name and version, such as "Open MPI v4.1.4".
    pub(crate) fn version(&self) -> String {
        // SAFETY: the buffer has room for the longest text. The call is allowed at any time.
        let text = text(|to, len| drop(unsafe { call!(self, MPI_Get_library_version(to, len)) }));
        let first = text.split([',', '\n']).next().unwrap_or_default();
        Vec::from_iter(first.split_whitespace()).join(" ")
    }

    /// It stays true after the end.
    pub(crate) fn has_started(&self) -> bool {
        let mut flag = 0;
        // SAFETY: it writes an `int`, and is allowed at any time.
        unsafe { call!(self, MPI_Initialized(&raw mut flag)) }.is_ok() && flag != 0
    }

    pub(crate) fn has_ended(&self) -> bool {
        let mut flag = 0;
        // SAFETY: it writes an `int`, and is allowed at any time.
        unsafe { call!(self, MPI_Finalized(&raw mut flag)) }.is_ok() && flag != 0
    }

    pub(crate) fn start(&self) -> Result<()> {
        let (wanted, mut provided) = (self.abi.thread_multiple, 0);
        let (argc, argv) = (ptr::null_mut::<c_int>(), ptr::null_mut::<*mut *mut c_char>());
        // SAFETY: the program's arguments may be null.
        unsafe { call!(self, MPI_Init_thread(argc, argv, wanted, &raw mut provided)) }
    }

    pub(crate) fn end(&self) -> Result<()> {
        // SAFETY: it takes no arguments.
        unsafe { call!(self, MPI_Finalize()) }
    }

    pub(crate) fn threads(&self) -> Result<Threads> {
        let mut level = 0;
        // SAFETY: it writes an `int`, and is allowed on any thread.
        unsafe { call!(self, MPI_Query_thread(&raw mut level)) }?;
        Ok(match level {
            _ if level == self.abi.thread_multiple => Threads::All,
            _ if level == self.abi.thread_serialized => Threads::OneAtATime,
            _ => Threads::Main,
        })
    }

    pub(crate) fn is_on_main_thread(&self) -> bool {
        let mut flag = 0;
        // SAFETY: it writes an `int`, and is allowed on any thread.
        unsafe { call!(self, MPI_Is_thread_main(&raw mut flag)) }.is_ok() && flag != 0
    }

    /// Has `MPI_Finalize` call `handler` while MPI still works, whoever calls that. The standard's way
    /// is an attribute of `MPI_COMM_SELF`, which is the first thing to be deleted.
    pub(crate) fn before_end(&self, handler: fn()) -> Result<()> {
        type Any = *mut c_void;
        unsafe extern "C" fn copy<H>(
            _: H,
            _: c_int,
            _: Any,
            _: Any,
            _: Any,
            copies: *mut c_int,
        ) -> c_int {
            // SAFETY: MPI passes the address of an `int`.
            unsafe { copies.write(0) };
            0
        }
        extern "C" fn delete<H>(_: H, _: c_int, _: Any, _: Any) -> c_int {
            BEFORE_FINALIZE.get().inspect(|handler| handler());
            0
        }
        BEFORE_FINALIZE.get_or_init(|| handler);
        let (mut key, nothing) = (0, ptr::null_mut::<c_void>());
        // SAFETY: both functions have the standard's signatures, and ignore the null pointers.
        unsafe {
            call!(
                self,
                MPI_Comm_create_keyval(
                    copy as unsafe extern "C" fn(_, _, _, _, _, _) -> _,
                    delete as unsafe extern "C" fn(_, _, _, _) -> _,
                    &raw mut key,
                    nothing,
                )
            )?;
            call!(self, MPI_Comm_set_attr(self.comm_self, key, nothing))
        }
    }

    pub(crate) fn world(&'static self) -> Comm {
        Comm { library: self, handle: self.comm_world }
    }

    /// # Safety
    ///
    /// The handle must be one that the library has given out, and must outlive the result.
    pub(crate) unsafe fn comm_of_fortran(&'static self, number: c_int) -> Result<Comm> {
        let handle = match self.to_and_from_fortran {
            // SAFETY: the caller vouches for the number.
            Some((_, from)) => Handle::from(unsafe { from(number) }),
            None => Handle::from(number),
        };
        if handle == self.comm_null || handle == Handle::default() {
            return Err(invalid(format_args!(
                "the handle {number} is MPI_COMM_NULL, or no communicator; only the ranks of a \
                 communicator adopt it, with what MPI_Comm_c2f gives"
            )));
        }
        let mut is_inter = 0;
        // SAFETY: the handle is a communicator.
        unsafe { call!(self, MPI_Comm_test_inter(handle, &raw mut is_inter)) }?;
        if is_inter != 0 {
            return Err(invalid(
                "an intercommunicator cannot be adopted; join its groups with MPI_Intercomm_merge",
            ));
        }
        Ok(Comm { library: self, handle })
    }

    /// Collective over those ranks of `MPI_COMM_WORLD`. The Fortran handle of a new communicator.
    pub(crate) fn fortran_comm_of(&'static self, ranks: &[c_int]) -> Result<c_int> {
        /// It only has to differ from the tags of like calls that other threads make meanwhile.
        const TAG: c_int = 0x5bd;
        let (size, mut sorted) = (self.world().size()? as c_int, ranks.to_vec());
        sorted.sort_unstable();
        sorted.dedup();
        if sorted.len() < ranks.len() || !ranks.iter().all(|rank| (0..size).contains(rank)) {
            return Err(invalid(
                "the ranks of this world are not different processes of one MPI job, so they have \
                 no communicator; start the program with SPMD_MPI=on under MPI's launcher",
            ));
        }
        let [mut all, mut group, mut comm] = [Handle::default(); 3];
        let count = ranks.len() as c_int;
        // SAFETY: the ranks are distinct and in range, and each handle is written before it is used.
        unsafe {
            call!(self, MPI_Comm_group(self.comm_world, &raw mut all))?;
            call!(self, MPI_Group_incl(all, count, ranks.as_ptr(), &raw mut group))?;
            call!(self, MPI_Comm_create_group(self.comm_world, group, TAG, &raw mut comm))?;
            call!(self, MPI_Group_free(&raw mut group))?;
            call!(self, MPI_Group_free(&raw mut all))?;
            Ok(self.to_and_from_fortran.map_or(comm.into(), |(to, _)| to(comm.into())))
        }
    }

    #[cold]
    pub(super) fn error(&self, function: &str, code: c_int) -> Error {
        let describe = match &self.functions {
            Functions::IntHandles(table) => table.MPI_Error_string,
            Functions::PointerHandles(table) => table.MPI_Error_string,
        };
        // SAFETY: the buffer has room for the longest text.
        let text = text(|to, len| _ = unsafe { describe(code, to, len) });
        Error::new(ErrorKind::Io, format_args!("{function} failed with code {code}: {text}"))
    }
}

/// A library of the standard ABI may be built on one of the others, so it is asked first.
fn identify() -> Option<&'static Abi> {
    type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let (mut major, mut minor) = (-1, -1);
    if let Some(version) = symbol(c"MPI_Abi_get_version") {
        // SAFETY: the standard gives it this signature, and allows the call at any time.
        unsafe { transmute::<*mut c_void, Version>(version.as_ptr())(&mut major, &mut minor) };
    }
    match major {
        1 => Some(&abi::STANDARD),
        2.. => None,
        _ if symbol(c"ompi_mpi_comm_world").is_some() => Some(&abi::OPEN_MPI),
        // MPICH's `mpi.h` names this function, so all libraries with its ABI have it.
        _ => symbol(c"MPIR_Dup_fn").map(|_| &abi::MPICH),
    }
}

/// What `write` puts in a buffer of [`TEXT_BYTES`]. It also gets a place for the length.
fn text(write: impl FnOnce(*mut c_char, *mut c_int)) -> String {
    let (mut bytes, mut len) = (vec![0_u8; TEXT_BYTES + 1], 0);
    write(bytes.as_mut_ptr().cast(), &mut len);
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}
