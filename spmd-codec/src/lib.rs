//! Writes and reads the fields of a message. Programs reach it as `spmd::transport::codec`.
//!
//! A value travels as its bytes in memory. A list or a text starts with its length, as a
//! little-endian `u32`.

#![forbid(unsafe_code)]

use std::panic::Location;

use bytemuck::Pod;

/// The most bytes that a source location takes in a message.
pub const MAX_SITE: usize = 400;

/// Appends fields to a message.
#[derive(Debug, Default)]
pub struct Writer(Vec<u8>);

/// Takes fields from a peer's message. Each method gives `None` if the bytes do not hold its field.
#[derive(Debug)]
pub struct Reader<'a>(&'a [u8]);

impl Writer {
    /// Appends one value.
    pub fn put(&mut self, value: impl Pod) -> &mut Self {
        self.0.extend_from_slice(bytemuck::bytes_of(&value));
        self
    }

    /// Appends fewer than 2³² values.
    pub fn list(&mut self, items: &[impl Pod]) -> &mut Self {
        self.put((items.len() as u32).to_le_bytes());
        self.0.extend_from_slice(bytemuck::cast_slice(items));
        self
    }

    /// Appends as much of a text as fits in `limit` bytes.
    pub fn text(&mut self, text: &str, limit: usize) -> &mut Self {
        self.list(truncate(text, limit).as_bytes())
    }

    /// The message.
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

impl<'a> Reader<'a> {
    /// Starts at the first of these bytes.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Takes one value.
    pub fn get<P: Pod>(&mut self) -> Option<P> {
        self.0.split_off(..size_of::<P>()).map(bytemuck::pod_read_unaligned)
    }

    /// Takes a list. Its memory follows the bytes that are there, not the length that it states.
    pub fn list<P: Pod>(&mut self) -> Option<Vec<P>> {
        (0..u32::from_le_bytes(self.get()?)).map(|_| self.get()).collect()
    }

    /// Takes a text of at most `limit` bytes, [escaped](escape) and then cut to that limit again.
    pub fn text(&mut self, limit: usize) -> Option<String> {
        Some(truncate(&escape(&self.raw_text(limit)?), limit).into())
    }

    /// Whether every byte has been taken.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn raw_text(&mut self, limit: usize) -> Option<String> {
        let bytes = self.list().filter(|bytes| bytes.len() <= limit)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// As [`Reader::text`], but line breaks stay. As a method it would be part of `spmd`'s API.
pub fn lines(input: &mut Reader<'_>, limit: usize) -> Option<String> {
    let lines: Vec<_> = input.raw_text(limit)?.split('\n').map(escape).collect();
    Some(truncate(&lines.join("\n"), limit).into())
}

/// Makes a peer's text safe for a terminal or a log. Doing so twice changes nothing more.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// The longest start of a text that has at most `limit` bytes.
pub fn truncate(text: &str, limit: usize) -> &str {
    let end = (0..=limit.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or_default()]
}

/// `file:line`, without the start of a path that is too long for the wire.
pub fn site(location: &Location<'_>) -> String {
    let file = location.file();
    let shortest = file.len().saturating_sub(MAX_SITE / 2);
    let start = (shortest..).find(|&start| file.is_char_boundary(start)).unwrap_or_default();
    format!("{}:{}", &file[start..], location.line())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_is_longer_than_its_bytes_is_refused() {
        assert_eq!(Reader::new(&[0xff, 0xff, 0xff, 0xff, 1, 2]).list::<u16>(), None);
    }

    #[test]
    fn a_text_is_cut_between_characters_and_refused_past_the_limit() {
        let mut out = Writer::default();
        out.text("ééé", 5);
        let bytes = out.into_bytes();
        assert_eq!(Reader::new(&bytes).text(4).as_deref(), Some("éé"));
        assert_eq!(Reader::new(&bytes).text(3), None);
    }

    #[test]
    fn escaping_cannot_take_a_text_past_its_limit() {
        let mut out = Writer::default();
        out.text("\n\x1b\x1b\x1b", 10);
        let bytes = out.into_bytes();
        assert_eq!(Reader::new(&bytes).text(10).as_deref(), Some(r"\n\u{1b}\u"));
        assert_eq!(lines(&mut Reader::new(&bytes), 10).as_deref(), Some("\n\\u{1b}\\u{"));
    }
}
