//! The format of `send_value` and its kin: any value that serde describes, to bytes and back.
//!
//! The format describes itself, which tagged enums and `flatten` need. It also marks each `Some`
//! and newtype, so that a value comes back as it was sent. `format` has the layout.

#![forbid(unsafe_code)]

mod decoder;
mod encoder;
mod flatten;
mod format;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde::de::DeserializeOwned;

use decoder::{Decoder, Wrappers};
use encoder::Encoder;
pub use format::Error;

/// Fails if the value refuses to serialise, or if [`decode`] could not give it back: it is nested
/// too deeply, or a flattened map has a key that serde cannot read.
pub fn encode<V: Serialize + ?Sized>(value: &V) -> Result<Vec<u8>, Error> {
    let mut encoder = Encoder::new();
    value.serialize(&mut encoder)?;
    Ok(encoder.into_bytes())
}

/// Reads the value as the type that was sent, or as another that can hold it. Any bytes are safe
/// to pass.
pub fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V, Error> {
    Decoder::read(bytes, Wrappers::Shown)
        .or_else(|error| Decoder::read(bytes, Wrappers::Hidden).map_err(|_| error))
}
