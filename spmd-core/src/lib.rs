//! The protocol engine of `spmd`: matching, flow control, collectives and failure, over any
//! [`Transport`]. It opens no socket and owns no channel.
//!
//! Programs depend on the `spmd` crate, which re-exports what they need of this one. A crate that
//! only provides a transport can depend on this one alone.

// Each of these imports only those after it: `launch`, `world`, `endpoint`, `collective`, `work`,
// `proto`, `recovery`, `group`, `window`, `transport`, `wire`, `error`, `recycled`.

mod collective;
mod endpoint;
mod error;
mod group;
mod hosts;
mod launch;
pub mod op;
mod options;
mod placement;
mod proto;
mod recovery;
#[allow(unsafe_code)]
mod recycled;
pub mod transport;
mod window;
mod wire;
#[allow(unsafe_code)]
mod work;
mod world;

pub use collective::Parts;
pub use error::{BoxError, Error, ErrorKind, Result};
pub use group::Group;
pub use launch::{LaunchError, RankFailure, launch};
pub use options::Options;
pub use spmd_profile::Profile;
pub use transport::Transport;
pub use world::{Float, Overlap, Request, RequestSet, Status, World};

use static_assertions::{assert_eq_size, assert_impl_all, assert_not_impl_any, assert_obj_safe};

assert_obj_safe!(Transport);
assert_impl_all!(World<Box<dyn Transport>>: Send, std::fmt::Debug);
assert_impl_all!(Overlap<'static>: Send);
assert_impl_all!(Request<'static, Vec<u8>>: Send);
assert_impl_all!(RequestSet<'static, Vec<u8>>: Send);
// So the compiler keeps a handle's calls in one order.
assert_not_impl_any!(World<Box<dyn Transport>>: Sync);
assert_not_impl_any!(Overlap<'static>: Sync);
assert_impl_all!(Error: std::error::Error, Clone, Send, Sync);
assert_impl_all!(ErrorKind: Copy, Eq, std::hash::Hash, Send, Sync);
assert_impl_all!(LaunchError: std::error::Error, Send, Sync);
assert_impl_all!(RankFailure: Send, Sync);
assert_impl_all!(Options: Default, Clone, Send, Sync);
assert_impl_all!(Group: Clone, Send, Sync);
assert_impl_all!(Profile: Clone, Send, Sync);
assert_impl_all!(Status: Copy, Eq, Send, Sync);
assert_impl_all!(transport::Packet: Send, Sync);
// A lent payload is safe because it has one reader.
assert_not_impl_any!(transport::Packet: Clone);
// Every call returns one, in a register.
assert_eq_size!(Result<()>, usize);
