//! Stands in for `present.rs` without the feature `tls`, so that the rest of the crate needs no
//! conditions. A configuration that asks for TLS is refused, and so there is never a session.

use std::io::{self, IoSlice, Read, Write};

pub(crate) const IS_BUILT: bool = false;

pub(crate) enum Endpoint {}
pub(crate) enum Session {}

#[rustfmt::skip]
impl Endpoint {
    pub(crate) fn new() -> io::Result<Self> { Err(io::ErrorKind::Unsupported.into()) }
    pub(crate) fn dial(&self) -> io::Result<Session> { match *self {} }
    pub(crate) fn accept(&self) -> io::Result<Session> { match *self {} }
}

#[rustfmt::skip]
impl Session {
    pub(crate) fn binding(&self) -> io::Result<[u8; 32]> { match *self {} }
    pub(crate) fn opening(&self) -> &[u8] { match *self {} }
    pub(crate) fn is_drained(&self) -> bool { match *self {} }
    pub(crate) fn has_failed(&self) -> bool { match *self {} }
    pub(crate) fn has_unsent(&self) -> bool { match *self {} }
    pub(crate) fn read(&mut self, _: &mut (impl Read + Write), _: &mut [u8]) -> io::Result<usize> { match *self {} }
    pub(crate) fn write(&mut self, _: &mut impl Write, _: &[IoSlice<'_>]) -> io::Result<usize> { match *self {} }
    pub(crate) fn flush(&mut self, _: &mut impl Write) -> io::Result<()> { match *self {} }
}
