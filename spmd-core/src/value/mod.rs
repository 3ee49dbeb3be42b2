//! The format of `send_value` and its kin: any value that serde describes, to bytes and back.
//!
//! The format describes itself, which tagged enums and `flatten` need. It also marks each `Some`
//! and newtype, so that a value comes back as it was sent. `format` has the layout.

mod decoder;
mod encoder;
mod format;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde::de::DeserializeOwned;

use decoder::Decoder;
use encoder::Encoder;
pub(crate) use format::Error;
use format::{Form, Reader, TWO_FORMS};

/// Fails if the value refuses to serialise, or is nested too deeply for [`decode`] to take it.
pub(crate) fn encode<V: Serialize + ?Sized>(value: &V) -> Result<Vec<u8>, Error> {
    let mut exact = Encoder::new(Form::Exact);
    value.serialize(&mut exact)?;
    let mut loose = Encoder::new(Form::Loose);
    if !exact.depends_on_form() || value.serialize(&mut loose).is_err() {
        return Ok(exact.into_bytes());
    }
    let mut both = Vec::new();
    format::write_bytes(&mut both, TWO_FORMS, &exact.into_bytes());
    both.extend(loose.into_bytes());
    Ok(both)
}

/// Reads the value in its exact form, or else in its loose one. Any bytes are safe to pass.
pub(crate) fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V, Error> {
    let mut reader = Reader::new(bytes);
    let (exact, loose) =
        if reader.skip(TWO_FORMS) { (reader.bytes()?, reader.rest()) } else { (bytes, bytes) };
    Decoder::read(exact, Form::Exact)
        .or_else(|error| Decoder::read(loose, Form::Loose).map_err(|_| error))
}
