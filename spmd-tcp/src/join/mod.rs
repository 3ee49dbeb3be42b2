//! Forms a world. Rank 0 is the `root`, and every other rank is a `joiner`.
//!
//! ```text
//! joiner                    root
//!   handshake          <->
//!                      <--  Attendance  now and then, while ranks are missing
//!                      <--  Welcome     a star is now complete
//!   Port               -->
//!                      <--  Neighbours  if other ranks of its host can share memory
//!                      <--  Directory   each joiner dials the ranks below it
//!   Linked             -->
//!                      <--  Go
//! ```

mod acceptor;
mod connection;
mod descriptors;
mod errors;
mod event;
mod joiner;
mod mesh;
mod neighbourhoods;
mod pending;
mod root;
mod roster;
mod sharing;
mod unproven;

pub(crate) use joiner::as_joiner;
pub(crate) use root::as_root;
