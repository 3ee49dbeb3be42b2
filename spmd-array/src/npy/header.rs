//! The header of a `.npy` file: a mark, a version, a length, and a Python dictionary.
//!
//! The crates for this format allocate whatever length a file announces, and parse Python literals
//! of any depth by recursion. The header of an array of numbers is flat and short, so this reads
//! only those, in one pass.

use std::io::{self, Read};

use super::number::Number;

const MARK: &[u8] = b"\x93NUMPY";
/// The longest dictionary that version 1 can have. NumPy's own have about a hundred bytes.
const LONGEST: u32 = u16::MAX as u32;
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;
const NATIVE: char = if cfg!(target_endian = "little") { '<' } else { '>' };
/// The codes that `numpy.dtype` also takes as one letter or as a name, on every system.
const SYNONYMS: [[&str; 3]; 12] = [
    ["i1", "b", "int8"],
    ["i2", "h", "int16"],
    ["i4", "i", "int32"],
    ["i8", "q", "int64"],
    ["u1", "B", "uint8"],
    ["u2", "H", "uint16"],
    ["u4", "I", "uint32"],
    ["u8", "Q", "uint64"],
    ["f4", "f", "float32"],
    ["f8", "d", "float64"],
    ["c8", "F", "complex64"],
    ["c16", "D", "complex128"],
];

pub(super) struct Header {
    /// NumPy's name for the type, such as `<f8`: a byte order, a kind and a size.
    pub(super) descr: String,
    pub(super) fortran_order: bool,
    pub(super) shape: Vec<u64>,
}

/// What is left of a dictionary's text.
struct Parser<'a>(&'a str);

impl Header {
    pub(super) fn of<E: Number>(shape: &[usize]) -> Self {
        let order = if size_of::<E>() == 1 { '|' } else { NATIVE };
        let descr = format!("{order}{}{}", E::KIND, size_of::<E>());
        Self { descr, fortran_order: false, shape: shape.iter().map(|&len| len as u64).collect() }
    }

    /// Leaves the file at the start of the data.
    pub(super) fn read(file: &mut impl Read) -> io::Result<Self> {
        let mut start = Vec::new();
        file.take(MARK.len() as u64 + 2).read_to_end(&mut start)?;
        let mut len = [0; 4];
        match start.strip_prefix(MARK) {
            Some([1, 0]) => read_part(file, &mut len[..2])?,
            Some([2 | 3, 0]) => read_part(file, &mut len)?,
            Some([major, minor]) => {
                return Err(invalid(format!("its header has the unknown version {major}.{minor}")));
            }
            _ if start.is_empty() => return Err(invalid("it is empty")),
            _ if start.starts_with(b"PK") => {
                return Err(invalid("it is a zip archive, as from numpy.savez; use numpy.save"));
            }
            _ if start.iter().zip(MARK).all(|(a, b)| a == b) => return Err(short()),
            _ => return Err(invalid("it is not a .npy file, which starts with \\x93NUMPY")),
        }
        let len = u32::from_le_bytes(len);
        if len > LONGEST {
            return Err(invalid(format!("its header claims {len} bytes, and may have {LONGEST}")));
        }
        let mut text = vec![0; len as usize];
        read_part(file, &mut text)?;
        let text = String::from_utf8_lossy(&text);
        // The padding may come before the newline or after it. A file whose line ends were changed
        // would be read out of step.
        let line = text.trim_end_matches(' ').strip_suffix('\n').filter(|it| !it.contains('\r'));
        let header = line.and_then(|text| Parser(text).dictionary());
        header.ok_or_else(|| {
            let shown = excerpt(text.trim_end());
            match text.contains("'descr': [") {
                true => invalid(format!("it holds records, not numbers: {shown}")),
                false => invalid(format!("its header is malformed: {shown}")),
            }
        })
    }

    /// In version 1, as NumPy writes it.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let Self { descr, fortran_order, shape } = self;
        let order = if *fortran_order { "True" } else { "False" };
        let lens = Vec::from_iter(shape.iter().map(u64::to_string)).join(", ");
        let comma = if shape.len() == 1 { "," } else { "" };
        let text =
            format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({lens}{comma}), }}");
        let before = MARK.len() + 4;
        let width = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before - 1;
        let text = format!("{text:width$}\n");
        [MARK, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
    }

    /// The kind and size, without the byte order.
    pub(super) fn code(&self) -> &str {
        let code = self.descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(&self.descr);
        SYNONYMS.iter().find(|names| names.contains(&code)).map_or(code, |names| names[0])
    }

    pub(super) fn is_swapped(&self) -> bool {
        self.descr.starts_with(['<', '>']) && !self.descr.starts_with(NATIVE)
    }

    /// The type as Rust and NumPy name it, as in `f64 ("<f8")`.
    pub(super) fn type_name(&self) -> String {
        let descr = excerpt(&self.descr);
        let parts = self.code().split_at_checked(1);
        match parts.and_then(|(kind, size)| Some((kind, 8 * u32::from(size.parse::<u8>().ok()?)))) {
            Some((kind @ ("u" | "i" | "f"), bits)) => format!("{kind}{bits} ({descr})"),
            Some(("c", bits)) => format!("Complex<f{}> ({descr})", bits / 2),
            Some(("b", _)) => format!("bool ({descr})"),
            _ => format!("the type {descr}"),
        }
    }
}

impl<'a> Parser<'a> {
    fn dictionary(&mut self) -> Option<Header> {
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        self.list("{", "}", |parser| {
            let key = parser.string()?;
            parser.token(":")?;
            match key {
                "descr" => descr = Some(parser.string()?.to_string()),
                "fortran_order" => fortran_order = Some(parser.boolean()?),
                "shape" => shape = Some(parser.integers()?),
                _ => return None,
            }
            Some(())
        })?;
        let header = Header { descr: descr?, fortran_order: fortran_order?, shape: shape? };
        self.0.trim().is_empty().then_some(header)
    }

    /// Items with commas between them, and perhaps one after the last.
    fn list(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.token(open)?;
        while self.token(close).is_none() {
            item(self)?;
            if self.token(",").is_none() {
                return self.token(close);
            }
        }
        Some(())
    }

    fn integers(&mut self) -> Option<Vec<u64>> {
        let mut integers = Vec::new();
        self.list("(", ")", |parser| {
            let text = parser.0.trim_start();
            parser.0 = text.trim_start_matches(|c: char| c.is_ascii_digit());
            integers.push(text[..text.len() - parser.0.len()].parse().ok()?);
            // Python 2 wrote this after a long integer.
            parser.token("L");
            Some(())
        })?;
        Some(integers)
    }

    fn boolean(&mut self) -> Option<bool> {
        [(true, "True"), (false, "False")]
            .into_iter()
            .find_map(|(value, word)| self.token(word).map(|()| value))
    }

    fn string(&mut self) -> Option<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.token(quote).is_some())?;
        let string;
        (string, self.0) = self.0.split_once(quote)?;
        Some(string)
    }

    /// Passes over a token, if that comes next.
    fn token(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(token)?;
        Some(())
    }
}

pub(super) fn invalid(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

fn short() -> io::Error {
    invalid("it is too short: it ends inside its header")
}

fn read_part(file: &mut impl Read, part: &mut [u8]) -> io::Result<()> {
    let is_end = |error: &io::Error| error.kind() == io::ErrorKind::UnexpectedEof;
    file.read_exact(part).map_err(|error| if is_end(&error) { short() } else { error })
}

/// The start of a text from the file, in quotes and with no control characters.
fn excerpt(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(120)))
}
