//! The secret, from `SPMD_SECRET` or the file that `SPMD_SECRET_FILE` names.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use spmd_core::Result;

use super::variables::{Env, invalid};

/// The longest secret file. The limit is far more than any key, and stops a read of
/// `/dev/urandom`, which would never end.
const MAX_FILE_BYTES: usize = 64 << 10;

pub(super) fn read(env: &Env) -> Result<Option<Vec<u8>>> {
    match (env.raw("SPMD_SECRET"), path(env)) {
        (Some(_), Some(_)) => {
            Err(invalid("SPMD_SECRET and SPMD_SECRET_FILE are both set; unset one of them"))
        }
        (secret, None) => Ok(secret.map(|secret| secret.into_encoded_bytes())),
        (None, Some(path)) => read_file(&path).map(Some).map_err(|error| {
            invalid(format_args!("SPMD_SECRET_FILE is {path:?}, which gives no secret: {error}"))
        }),
    }
}

fn path(env: &Env) -> Option<PathBuf> {
    match env.raw("SPMD_SECRET_FILE")?.into_string() {
        Ok(_) => env.text("SPMD_SECRET_FILE").map(PathBuf::from),
        Err(not_text) => Some(not_text.into()),
    }
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("it is longer than 64 KiB"));
    }
    // What an editor adds must not make this differ from the same secret in `SPMD_SECRET`.
    let mut secret = without_byte_order_mark(bytes);
    while secret.pop_if(|byte| matches!(byte, b'\n' | b'\r')).is_some() {}
    if secret.is_empty() {
        return Err(io::Error::other("it is empty"));
    }
    Ok(secret)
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

    fn from_file(contents: &[u8]) -> Result<Option<Vec<u8>>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("My Secret");
        std::fs::write(&path, contents).unwrap();
        read(&Env::of(&format!("SPMD_SECRET_FILE= {} ", path.display())))
    }

    #[test]
    fn the_variable_keeps_its_case_and_spaces() {
        assert_eq!(read(&Env::of("SPMD_SECRET= Key ")).unwrap().unwrap(), b" Key ");
    }

    #[test]
    fn a_file_gives_the_same_secret_however_it_was_saved() {
        let files: [&[u8]; 8] = [
            b" Ky",
            b" Ky\n",
            b" Ky\r\n",
            b" Ky\r",
            b" Ky\n\n",
            b"\xef\xbb\xbf Ky\r\n",
            b"\xff\xfe \0K\0y\0\r\0\n\0",
            b"\xfe\xff\0 \0K\0y\0\n",
        ];
        for contents in files {
            assert_eq!(from_file(contents).unwrap().unwrap(), b" Ky", "{contents:?}");
        }
    }

    #[test]
    fn a_file_may_hold_any_bytes() {
        let files: [&[u8]; 3] = [b"\0\x80\nx ", b"\xff\xfeodd", b"\xff\xfe\x00\xd8"];
        for contents in files {
            assert_eq!(from_file(contents).unwrap().unwrap(), contents);
        }
    }

    #[test]
    fn a_file_without_a_secret_is_refused_by_name() {
        let cases = [
            (from_file(b""), "empty"),
            (from_file(b"\r\n"), "empty"),
            (from_file(&[b'x'; MAX_FILE_BYTES + 1]), "longer than"),
            (read(&Env::of("SPMD_SECRET_FILE=absent/key")), "absent/key"),
            (read(&Env::of("SPMD_SECRET_FILE=.")), "gives no secret"),
            (read(&Env::of("SPMD_SECRET_FILE=key;SPMD_SECRET=hush")), "both set"),
        ];
        for (result, words) in cases {
            let text = result.unwrap_err().to_string();
            assert!(text.contains("SPMD_SECRET_FILE") && text.contains(words), "{text}");
            assert!(!text.contains("hush"));
        }
    }
}
