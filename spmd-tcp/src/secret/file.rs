//! The format of a secret file: the secret is its text, without the white space around it.

use std::io::{self, Read};

/// The longest secret file. The limit is far more than any key, and stops a read of
/// `/dev/urandom`, which would never end.
const MAX_BYTES: usize = 64 << 10;

pub(super) fn read(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let nonsense = |why| Err(io::Error::new(io::ErrorKind::InvalidData, why));
    if bytes.len() > MAX_BYTES {
        return nonsense("it is longer than 64 KiB");
    }
    let bytes = without_byte_order_mark(bytes);
    let secret = str::from_utf8(&bytes).map_or(bytes.trim_ascii(), |text| text.trim().as_bytes());
    if secret.is_empty() { nonsense("it is empty") } else { Ok(secret.to_vec()) }
}

/// The text of a new file: 256 random bits as one line of hexadecimal digits.
pub(super) fn generate() -> io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|why| io::Error::other(why.to_string()))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "\n")
}

/// Notepad may start a file with a mark, and PowerShell's `>` writes UTF-16.
fn without_byte_order_mark(bytes: Vec<u8>) -> Vec<u8> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match &bytes[..] {
        [0xef, 0xbb, 0xbf, rest @ ..] => return rest.to_vec(),
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => return bytes,
    };
    let (pairs, odd) = rest.as_chunks();
    match String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()) {
        Ok(text) if odd.is_empty() => text.into_bytes(),
        // The file holds random bytes that only start like text.
        _ => bytes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_the_same_secret_however_it_was_saved() {
        let files: [&[u8]; 9] = [
            b"K y",
            b"K y\n",
            b" K y \r\n",
            b"\tK y\r",
            b"\nK y\n\n",
            b"\xc2\xa0K y\xc2\xa0",
            b"\xef\xbb\xbf K y\r\n",
            b"\xff\xfeK\0 \0y\0\r\0\n\0",
            b"\xfe\xff\0K\0 \0y\0\n",
        ];
        for contents in files {
            assert_eq!(read(contents).unwrap(), b"K y", "{contents:?}");
        }
    }

    #[test]
    fn a_file_may_hold_any_bytes() {
        let files: [&[u8]; 3] = [b"\0\x80\n x", b"\xff\xfeodd", b"\xff\xfe\x00\xd8"];
        for contents in files {
            assert_eq!(read(contents).unwrap(), contents);
        }
    }

    #[test]
    fn a_file_that_is_blank_or_endless_is_refused() {
        assert!(read(&b" \r\n"[..]).unwrap_err().to_string().contains("empty"));
        assert!(read(io::repeat(b'x')).unwrap_err().to_string().contains("longer than"));
    }
}
