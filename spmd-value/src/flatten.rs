//! Refuses the keys that a struct with `flatten` could not read back.
//!
//! Serde writes such a struct as one map, and reads each of its keys as it would a field's name.
//! Only texts and unsigned integers pass that wherever the struct stands, and a name only once.

use std::ops::Range;

use super::format::{BYTES, CHAR, Error, Integer, NEWTYPE, Reader, SOME, STR};

/// Where the keys that could name a field are, in the encoder's output.
#[derive(Default)]
pub(super) struct Keys(Vec<Range<usize>>);

impl Keys {
    /// Checks the key that is at the end of `out`, from `start` on.
    pub(super) fn add(&mut self, out: &[u8], start: usize, is_wide: bool) -> Result<(), Error> {
        let mut key = Reader::new(&out[start..]);
        while key.skip(SOME) || key.skip(NEWTYPE) {}
        if key.skip(STR) || key.skip(CHAR) || key.skip(BYTES) {
            self.0.push(out.len() - key.bytes()?.len()..out.len());
            return Ok(());
        }
        match key.integer()? {
            Some(_) if is_wide => Err(refusal("a 128-bit key")),
            Some(Integer::Unsigned(_)) => Ok(()),
            Some(Integer::Negative(number)) => Err(refusal(&format!("the negative key {number}"))),
            None => Err(refusal("a key that is neither a text nor an integer")),
        }
    }

    /// Checks that no two keys are the same name.
    pub(super) fn check_names(mut self, out: &[u8]) -> Result<(), Error> {
        let name = |place: &Range<usize>| &out[place.clone()];
        self.0.sort_unstable_by_key(name);
        match self.0.windows(2).find(|pair| name(&pair[0]) == name(&pair[1])) {
            Some(pair) => {
                let name = String::from_utf8_lossy(name(&pair[0]));
                Err(refusal(&format!("the key {:?} twice", format!("{name:.100}"))))
            }
            None => Ok(()),
        }
    }
}

fn refusal(problem: &str) -> Error {
    Error::new(format_args!(
        "a struct with `flatten` has {problem}, which serde cannot read back; remove that \
         `flatten`, or, in a `Serialize` written by hand, give `serialize_map` the length"
    ))
}
