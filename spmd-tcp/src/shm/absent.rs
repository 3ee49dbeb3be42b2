//! Stands in for `present.rs` on other systems and without the feature `shm`, so that the rest of
//! the crate needs no conditions. Listening fails, and so no rank ever has rings.

use std::io;

pub(crate) use mio::net::{TcpListener as Listener, TcpStream as Stream};

pub(crate) enum Memory {}
pub(crate) enum Rings {}
pub(crate) enum Corrupt {}

pub(crate) enum Sleep {
    Light,
    Deep,
}

pub(crate) fn listen(_: &[u8; 16]) -> io::Result<Listener> {
    unsupported()
}

pub(crate) fn connect(_: &[u8; 16]) -> io::Result<Stream> {
    unsupported()
}

pub(crate) fn send_memory(_: &Stream, _: &[u8], _: &Memory) -> io::Result<()> {
    unsupported()
}

pub(crate) fn receive_memory(
    _: &Stream,
    _: &mut [u8],
    _: &mut Option<Memory>,
) -> io::Result<usize> {
    unsupported()
}

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "it takes Linux and the feature shm"))
}

#[rustfmt::skip]
impl Rings {
    pub(crate) fn create(_: usize, _: usize) -> io::Result<(Self, Memory)> { unsupported() }
    pub(crate) fn attach(&mut self, _: usize, _: &Memory) -> io::Result<()> { match *self {} }
    pub(crate) fn detach(&mut self, _: usize, _: bool) {}
    pub(crate) fn write(&mut self, _: usize, _: &[u8], _: &[u8], _: impl FnMut()) -> usize { match *self {} }
    pub(crate) fn has_room(&mut self, _: usize, _: usize, _: impl FnOnce()) -> bool { match *self {} }
    pub(crate) fn give_up_waiting(&mut self) {}
    pub(crate) fn is_long_next(&self, _: usize) -> bool { match *self {} }
    pub(crate) fn progress(&self, _: usize) -> u64 { match *self {} }
    pub(crate) fn next_with_input(&self, _: usize) -> Option<usize> { match *self {} }
    pub(crate) fn has_input(&self, _: usize) -> bool { match *self {} }
    pub(crate) fn read(&mut self, _: usize, _: impl FnMut(&[u8]), _: impl FnOnce()) -> Result<(), Corrupt> { match *self {} }
    pub(crate) fn check(&self, _: usize) -> Result<(), Corrupt> { match *self {} }
    pub(crate) fn capacity(&self) -> usize { match *self {} }
    pub(crate) fn forget_idle(&mut self) {}
    pub(crate) fn fall_asleep(&mut self, _: Sleep, _: &[usize], _: impl Fn(usize) -> bool) -> bool { match *self {} }
    pub(crate) fn wake_up(&mut self) {}
}
