//! Rings in shared memory, through which the processes of one Linux host exchange frames.
//!
//! This crate is a part of `spmd-tcp`, and is released in step with it. Programs turn it on with
//! the feature `shm` of `spmd` or `spmd-tcp`. On other systems no rings can be made.
//!
//! Each process makes its [`Rings`], and passes their descriptor to its peers. Nothing here waits
//! or makes a system call after that: when a sleeping peer has to be woken, a call runs its `wake`
//! argument, and the caller does the waking.
//!
//! ```
//! # #[cfg(all(feature = "mapping", target_os = "linux"))] {
//! use spmd_shm::Rings;
//!
//! let (mut first, first_memory) = Rings::create(0, 2)?;
//! let (mut second, second_memory) = Rings::create(1, 2)?;
//! first.attach(1, second_memory.into())?;
//! second.attach(0, first_memory.into())?;
//!
//! assert_eq!(first.write(1, b"a header", b" and more", || {}), 17);
//! let mut received = Vec::new();
//! second.read(0, |parts| received.extend(parts.concat()), || {})?;
//! assert_eq!(received, b"a header and more");
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cell;
mod doorbell;
mod layout;
#[cfg(all(test, loom))]
mod model;
mod pool;
mod reader;
mod rings;
#[allow(unsafe_code)]
#[cfg_attr(all(test, loom), path = "model/segment.rs")]
#[cfg_attr(not(all(feature = "mapping", target_os = "linux")), path = "segment/absent.rs")]
mod segment;
mod space;
mod writer;

pub use cell::Corrupt;
pub use doorbell::Sleep;
pub use rings::Rings;
pub use segment::{Descriptor, Memory, Window};
