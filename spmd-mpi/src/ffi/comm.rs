//! Communicators, and the calls on them that do not block.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use spmd_core::Result;

use super::functions::{Handle, Handles, Status, call};
use super::library::Library;
use super::message::Message;

/// Dropping one does not free it.
pub(crate) struct Comm {
    pub(super) library: &'static Library,
    pub(super) handle: Handle,
}

/// A call that is under way, and the memory that MPI may use until it completes.
pub(crate) struct Transfer<B = Vec<u8>> {
    library: &'static Library,
    request: Handle,
    /// `None` once the call has completed. It only points to that memory, so it may be moved.
    /// Moving a bare `Box` or `&mut` would tell the compiler that MPI has no pointer there.
    buffer: Option<MaybeUninit<B>>,
}

/// What a receive has got.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub(crate) source: usize,
    pub(crate) tag: u16,
    pub(crate) len: usize,
}

/// Where MPI puts a communicator that it is still making.
pub(crate) struct Duplicate(Box<Handle>);

impl Comm {
    pub(crate) fn rank(&self) -> Result<usize> {
        let mut rank = 0;
        // SAFETY: it writes an `int`.
        unsafe { call!(self.library, MPI_Comm_rank(self.handle, &raw mut rank)) }?;
        Ok(rank as usize)
    }

    pub(crate) fn size(&self) -> Result<usize> {
        let mut size = 0;
        // SAFETY: it writes an `int`.
        unsafe { call!(self.library, MPI_Comm_size(self.handle, &raw mut size)) }?;
        Ok(size as usize)
    }

    /// Collective.
    pub(crate) fn duplicate(&self) -> Result<Transfer<Duplicate>> {
        self.begin(Duplicate(Box::default()), |Duplicate(comm), request| {
            // SAFETY: the transfer keeps the place of the new handle.
            unsafe { call!(self.library, MPI_Comm_idup(self.handle, &raw mut **comm, request)) }
        })
    }

    /// Collective.
    pub(crate) fn barrier(&self) -> Result<Transfer<()>> {
        // SAFETY: it writes only the request.
        self.begin((), |(), to| unsafe { call!(self.library, MPI_Ibarrier(self.handle, to)) })
    }

    /// For a duplicate.
    pub(crate) fn free(mut self) -> Result<()> {
        // SAFETY: the handle is not used again.
        unsafe { call!(self.library, MPI_Comm_free(&raw mut self.handle)) }
    }

    /// A `synchronous` send completes only when a receive has matched it.
    #[inline]
    pub(crate) fn send(
        &self,
        (dest, tag): (usize, u16),
        message: Message,
        synchronous: bool,
    ) -> Result<Transfer<Message>> {
        let (&Self { library, handle }, dest, tag) = (self, dest as c_int, c_int::from(tag));
        self.begin(message, |message, request| {
            let (start, len, byte) = (message.as_ptr(), count(message), library.byte);
            // SAFETY: the transfer keeps the message.
            unsafe {
                match synchronous {
                    true => {
                        call!(library, MPI_Issend(start, len, byte, dest, tag, handle, request))
                    }
                    false => {
                        call!(library, MPI_Isend(start, len, byte, dest, tag, handle, request))
                    }
                }
            }
        })
    }

    /// Receives the next message of that source, or of any, into the start of the buffer.
    #[inline]
    pub(crate) fn receive(&self, source: Option<usize>, buffer: Vec<u8>) -> Result<Transfer> {
        let Self { library, handle } = *self;
        let source = source.map_or(library.abi.any_source, |source| source as c_int);
        let tag = library.abi.any_tag;
        self.begin(buffer, |buffer, request| {
            let (len, start, byte) = (count(buffer), buffer.as_mut_ptr(), library.byte);
            // SAFETY: the transfer keeps the buffer.
            unsafe { call!(library, MPI_Irecv(start, len, byte, source, tag, handle, request)) }
        })
    }

    /// The sender of a message that has come, and that no receive has matched.
    pub(crate) fn unmatched_source(&self) -> Result<Option<usize>> {
        let (&Self { library, handle }, mut flag, mut status) = (self, 0, Status::default());
        let (source, tag) = (library.abi.any_source, library.abi.any_tag);
        // SAFETY: it writes an `int` and a status.
        unsafe { call!(library, MPI_Iprobe(source, tag, handle, &raw mut flag, &raw mut status)) }?;
        Ok((flag != 0).then(|| status.0[library.abi.status_source] as usize))
    }

    #[inline]
    fn begin<B>(
        &self,
        buffer: B,
        start: impl FnOnce(&mut B, *mut Handle) -> Result<()>,
    ) -> Result<Transfer<B>> {
        let (mut buffer, mut request) = (MaybeUninit::new(buffer), Handle::default());
        // SAFETY: it has just been filled.
        start(unsafe { buffer.assume_init_mut() }, &mut request)?;
        Ok(Transfer { library: self.library, request, buffer: Some(buffer) })
    }
}

impl Transfer {
    /// As [`finished`](Self::finished), for a receive that has not been cancelled.
    #[inline]
    pub(crate) fn received(&mut self) -> Result<Option<(Envelope, Vec<u8>)>> {
        let mut status = Status::default();
        let Some(buffer) = self.test(&mut status)? else { return Ok(None) };
        Ok(Some((self.envelope(&status)?, buffer)))
    }

    /// The same for any one of these, with its place, in one round of MPI's progress.
    #[inline]
    pub(crate) fn any_received(all: &mut [Self]) -> Result<Option<(usize, Envelope, Vec<u8>)>> {
        let Some(&Self { library, .. }) = all.first() else { return Ok(None) };
        let requests = all.iter().map(|receive| {
            assert!(receive.buffer.is_some(), "a receive that has completed is not tested again");
            receive.request
        });
        let mut requests = Handles::new(&library.functions, requests);
        let (count, requests) = (all.len() as c_int, (&raw mut requests).cast::<Handle>());
        let (mut place, mut flag, mut status) = (0, 0, Status::default());
        // SAFETY: the array has that many requests, which are active. MPI changes only one that ends.
        let tested = unsafe {
            call!(
                library,
                MPI_Testany(count, requests, &raw mut place, &raw mut flag, &raw mut status)
            )
        };
        tested.inspect_err(|_| all.iter_mut().for_each(|receive| receive.buffer = None))?;
        let Some(receive) = all.get_mut(place as usize).filter(|_| flag != 0) else {
            return Ok(None);
        };
        // SAFETY: `begin` has filled it, and MPI is done with it.
        let buffer = receive.buffer.take().map(|buffer| unsafe { buffer.assume_init() });
        Ok(Some((place as usize, receive.envelope(&status)?, buffer.unwrap_or_default())))
    }

    /// Has a receive complete without a message, unless one has matched it.
    pub(crate) fn cancel(&mut self) -> Result<()> {
        match self.buffer {
            // SAFETY: the request is active.
            Some(_) => unsafe { call!(self.library, MPI_Cancel(&raw mut self.request)) },
            None => Ok(()),
        }
    }

    #[inline]
    fn envelope(&self, status: &Status) -> Result<Envelope> {
        let (library, mut len) = (self.library, 0);
        // SAFETY: it reads a status, and writes an `int`.
        unsafe { call!(library, MPI_Get_count(&raw const *status, library.byte, &raw mut len)) }?;
        let (source, tag) = (status.0[library.abi.status_source], status.0[library.abi.status_tag]);
        Ok(Envelope { source: source as usize, tag: tag as u16, len: len as usize })
    }
}

impl Transfer<Duplicate> {
    /// The new communicator, once it is made. Its errors are returned, and do not abort the job.
    pub(crate) fn duplicated(&mut self) -> Result<Option<Comm>> {
        let Some(Duplicate(handle)) = self.finished()? else { return Ok(None) };
        let (library, handle) = (self.library, *handle);
        // SAFETY: MPI has written the handle.
        unsafe { call!(library, MPI_Comm_set_errhandler(handle, library.errors_return)) }?;
        Ok(Some(Comm { library, handle }))
    }
}

impl<B> Transfer<B> {
    /// The buffer, if the call has completed since this was last asked.
    #[inline]
    pub(crate) fn finished(&mut self) -> Result<Option<B>> {
        self.test(&mut Status::default())
    }

    #[inline]
    fn test(&mut self, status: &mut Status) -> Result<Option<B>> {
        // After an error it is not known whether MPI is done with the buffer, so that is leaked.
        let Some(buffer) = self.buffer.take() else { return Ok(None) };
        let (request, mut flag) = (&raw mut self.request, 0);
        // SAFETY: the request is active, since the buffer was still here.
        unsafe { call!(self.library, MPI_Test(request, &raw mut flag, &raw mut *status)) }?;
        if flag == 0 {
            self.buffer = Some(buffer);
            return Ok(None);
        }
        // SAFETY: `begin` has filled it, and MPI is done with it.
        Ok(Some(unsafe { buffer.assume_init() }))
    }
}

#[inline]
fn count(bytes: &[u8]) -> c_int {
    bytes.len().try_into().expect("a message is at most a frame")
}
