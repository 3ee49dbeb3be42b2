//! The functions of MPI that are used, for handles of either width.

use std::ffi::{CString, c_char, c_int, c_void};

use super::abi::STATUS_INTS;
use super::system::symbol;

/// Any handle of any ABI. MPI may write its own to the start of it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C, align(8))]
pub(super) struct Handle([u8; size_of::<usize>()]);

/// An array of handles as C has it.
#[repr(C, align(8))]
pub(super) struct Handles([u8; MOST_HANDLES * size_of::<usize>()]);

pub(crate) const MOST_HANDLES: usize = 64;

#[derive(Default)]
#[repr(C, align(8))]
pub(super) struct Status(pub(super) [c_int; STATUS_INTS]);

pub(super) enum Functions {
    IntHandles(Table<c_int>),
    PointerHandles(Table<usize>),
}

// These name a handle's kind, for the reader and for the test against `mpi.h`.
type Comm<H> = H;
type Datatype<H> = H;
type Errhandler<H> = H;
type Group<H> = H;
type Request<H> = H;

type CopyFn<H> =
    unsafe extern "C" fn(H, c_int, *mut c_void, *mut c_void, *mut c_void, *mut c_int) -> c_int;
type DeleteFn<H> = unsafe extern "C" fn(H, c_int, *mut c_void, *mut c_void) -> c_int;

macro_rules! declare {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Table<H> {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) -> c_int,)*
        }

        impl<H> Table<H> {
            /// The error is the name of a function that the process lacks.
            pub(super) fn find() -> Result<Self, &'static str> {
                Ok(Self {$(
                    // SAFETY: the MPI standard gives the function this signature.
                    $name: unsafe {
                        std::mem::transmute::<
                            *mut c_void,
                            unsafe extern "C" fn($($parameter),*) -> c_int,
                        >(address(stringify!($name))?)
                    },
                )*})
            }
        }

        #[cfg(test)]
        pub(super) const DECLARATIONS: &[(&str, &[&str])] =
            &[$((stringify!($name), &[$(stringify!($parameter)),*])),*];
    };
}

declare! {
    MPI_Get_library_version(*mut c_char, *mut c_int);
    MPI_Error_string(c_int, *mut c_char, *mut c_int);
    MPI_Initialized(*mut c_int);
    MPI_Finalized(*mut c_int);
    MPI_Init_thread(*mut c_int, *mut *mut *mut c_char, c_int, *mut c_int);
    MPI_Query_thread(*mut c_int);
    MPI_Is_thread_main(*mut c_int);
    MPI_Finalize();

    MPI_Comm_rank(Comm<H>, *mut c_int);
    MPI_Comm_size(Comm<H>, *mut c_int);
    MPI_Comm_test_inter(Comm<H>, *mut c_int);
    MPI_Comm_idup(Comm<H>, *mut Comm<Handle>, *mut Request<Handle>);
    MPI_Comm_free(*mut Comm<Handle>);
    MPI_Comm_set_errhandler(Comm<H>, Errhandler<H>);
    MPI_Comm_create_keyval(CopyFn<H>, DeleteFn<H>, *mut c_int, *mut c_void);
    MPI_Comm_set_attr(Comm<H>, c_int, *mut c_void);
    MPI_Comm_group(Comm<H>, *mut Group<Handle>);
    MPI_Group_incl(Group<H>, c_int, *const c_int, *mut Group<Handle>);
    MPI_Group_free(*mut Group<Handle>);
    MPI_Comm_create_group(Comm<H>, Group<H>, c_int, *mut Comm<Handle>);

    MPI_Isend(*const u8, c_int, Datatype<H>, c_int, c_int, Comm<H>, *mut Request<Handle>);
    MPI_Issend(*const u8, c_int, Datatype<H>, c_int, c_int, Comm<H>, *mut Request<Handle>);
    MPI_Irecv(*mut u8, c_int, Datatype<H>, c_int, c_int, Comm<H>, *mut Request<Handle>);
    MPI_Iprobe(c_int, c_int, Comm<H>, *mut c_int, *mut Status);
    MPI_Ibarrier(Comm<H>, *mut Request<Handle>);
    MPI_Test(*mut Request<Handle>, *mut c_int, *mut Status);
    MPI_Testany(c_int, *mut Request<Handle>, *mut c_int, *mut c_int, *mut Status);
    MPI_Cancel(*mut Request<Handle>);
    MPI_Get_count(*const Status, Datatype<H>, *mut c_int);
}

/// Calls a function of a library, with each [`Handle`] at the library's width, and checks the code
/// that it returns. It needs an `unsafe` block.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        use $crate::ffi::functions::Functions;
        #[allow(clippy::useless_conversion)]
        let code = match &$library.functions {
            Functions::IntHandles(table) => (table.$name)($($argument.into()),*),
            Functions::PointerHandles(table) => (table.$name)($($argument.into()),*),
        };
        if code == 0 { Ok(()) } else { Err($library.error(stringify!($name), code)) }
    }};
}
pub(super) use call;

fn address(name: &'static str) -> Result<*mut c_void, &'static str> {
    CString::new(name).ok().and_then(|name| symbol(&name)).map(|it| it.as_ptr()).ok_or(name)
}

impl Handles {
    /// There may be up to [`MOST_HANDLES`].
    #[inline]
    pub(super) fn new(functions: &Functions, handles: impl Iterator<Item = Handle>) -> Self {
        let mut array = Self([0; _]);
        for (place, handle) in handles.enumerate() {
            match functions {
                Functions::IntHandles(_) => {
                    array.0.as_chunks_mut().0[place] = c_int::from(handle).to_ne_bytes();
                }
                Functions::PointerHandles(_) => array.0.as_chunks_mut().0[place] = handle.0,
            }
        }
        array
    }
}

impl From<usize> for Handle {
    fn from(pointer: usize) -> Self {
        Self(pointer.to_ne_bytes())
    }
}

impl From<c_int> for Handle {
    fn from(number: c_int) -> Self {
        let mut handle = Self::default();
        handle.0[..size_of::<c_int>()].copy_from_slice(&number.to_ne_bytes());
        handle
    }
}

impl From<Handle> for usize {
    #[inline]
    fn from(handle: Handle) -> Self {
        Self::from_ne_bytes(handle.0)
    }
}

impl From<Handle> for c_int {
    #[inline]
    fn from(Handle([a, b, c, d, ..]): Handle) -> Self {
        Self::from_ne_bytes([a, b, c, d])
    }
}
