//! Writes and reads the fields of a message, for the engine and for a transport's own handshake.
//!
//! A value travels as its bytes in memory, so pass `to_le_bytes()` where the two ends may differ in
//! byte order. A list or a text starts with its length, as a little-endian `u32`.
//!
//! ```
//! use spmd::transport::codec::{Reader, Writer};
//!
//! let mut out = Writer::default();
//! out.put(7_u16.to_le_bytes()).text("two\nlines", 100);
//! let bytes = out.into_bytes();
//!
//! let mut input = Reader::new(&bytes);
//! assert_eq!(input.get().map(u16::from_le_bytes), Some(7));
//! assert_eq!(input.text(100).as_deref(), Some(r"two\nlines"));
//! assert!(input.is_empty());
//! ```

pub use spmd_codec::{Reader, Writer, escape};
