//! The protocol engine of `spmd`: matching, flow control, collectives and failure, over any
//! [`Transport`]. It opens no socket and owns no channel.
//!
//! Programs depend on the `spmd` crate, which re-exports what they need of this one. A crate that
//! only provides a transport can depend on this one alone.

// Each of these imports only those after it: `launch`, `world`, `collective`, `driver`, `proto`,
// `profile`, `recovery`, `group`, `transport`, `wire`, `error`.
//
// A message goes from `world` through `driver::step` and
// `proto::send` into a `transport::Frame`. It comes out of a `transport::Inbox` through
// `proto::arrivals`, and ends in `proto::recv`.

mod collective;
mod driver;
mod error;
mod group;
mod hosts;
mod launch;
pub mod op;
mod options;
mod placement;
mod profile;
mod proto;
mod recovery;
pub mod transport;
#[cfg(feature = "serde")]
mod value;
mod wire;
mod world;

pub use collective::Parts;
pub use error::{BoxError, Error, ErrorKind, Result};
pub use group::Group;
pub use launch::{LaunchError, RankFailure, launch};
pub use options::Options;
pub use profile::Profile;
pub use transport::Transport;
pub use world::{Overlap, Request, Status, World};

use static_assertions::{assert_eq_size, assert_impl_all, assert_not_impl_any, assert_obj_safe};

assert_obj_safe!(Transport);
assert_impl_all!(World<Box<dyn Transport>>: Send, std::fmt::Debug);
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
