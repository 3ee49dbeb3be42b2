//! The TCP backend as its users meet it: on threads over loopback, as processes, and on several
//! hosts. One binary, because linking takes longer than most of the tests.

mod admission;
mod calls;
mod failures;
#[cfg(target_os = "linux")]
mod hosts;
mod joining;
mod leaving;
mod malformed;
#[cfg(target_os = "linux")]
mod resources;
mod settings;
#[cfg(target_os = "linux")]
mod signals;
mod strangers;
mod support;
