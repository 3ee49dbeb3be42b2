//! What `load` takes and refuses. `sample.npy` was written by NumPy 1.24, and must always load.

use std::fs;
use std::path::Path;

use spmd::ErrorKind::{self, Io, Mismatch};
use spmd::array::{Field, Grid, Layout};

use crate::support::*;

const SAMPLE: &[u8] = include_bytes!("sample.npy");
const DICTIONARY: &str = "{'descr': '<f8', 'fortran_order': False, 'shape': (3, 5), }";

fn sample(world: &World) -> spmd::Result<Field<f64, 2>> {
    let grid = Grid::new(world, Layout::new([3, 5]))?;
    Ok(Field::from_fn(&grid, 1, |[i, j]| (10 * i + j) as f64 + 0.5))
}

/// The sample's data under another header.
fn with_header(version: u8, dictionary: &str) -> Vec<u8> {
    let len = (dictionary.len() as u32 + 1).to_le_bytes();
    let len = &len[..if version == 1 { 2 } else { 4 }];
    [&SAMPLE[..6], &[version, 0], len, dictionary.as_bytes(), b"\n", &SAMPLE[128..]].concat()
}

/// Loads on 3 ranks. Either all have the sample, or all have one error and nothing has changed.
#[track_caller]
fn load_path(path: &Path) -> spmd::Result<()> {
    let mut results = run(3, &|world| {
        let expected = sample(world)?;
        let mut field = Field::new(expected.grid(), 1, 0.0);
        let result = field.load(if world.rank() == 0 { path } else { "elsewhere".as_ref() });
        match result {
            Ok(()) => assert_eq!(field.padded(), expected.padded()),
            Err(_) => assert!(field.padded().iter().all(|&cell| cell == 0.0)),
        }
        field.exchange()?;
        Ok(result)
    });
    assert!(results.windows(2).all(|pair| format!("{:?}", pair[0]) == format!("{:?}", pair[1])));
    results.remove(0)
}

#[track_caller]
fn load(bytes: &[u8]) -> spmd::Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    load_path(file.path())
}

#[track_caller]
fn assert_refused(bytes: &[u8], kind: ErrorKind, says: &[&str]) {
    let error = load(bytes).unwrap_err();
    assert_error(&error, kind, says);
    assert_error(&error, kind, &["cannot load", "files.rs:"]);
    assert!(error.to_string().len() < 1500 && !error.to_string().contains('\x1b'));
}

#[test]
fn the_sample_loads_and_is_saved_byte_for_byte() {
    load(SAMPLE).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("größe 1.npy");
    run(4, &|world| Ok(sample(world)?.save(&path)?));
    assert_eq!(fs::read(&path).unwrap(), SAMPLE);
}

#[test]
fn headers_as_other_writers_make_them() {
    for version in 1..=3 {
        load(&with_header(version, DICTIONARY)).unwrap();
    }
    load(&with_header(1, r#"{"shape":(3,5,),"fortran_order":False,"descr":"<f8"}"#)).unwrap();
    load(&with_header(1, &DICTIONARY.replace("(3, 5)", "( 3L , 5L )"))).unwrap();
    for descr in ["<d", "float64"] {
        load(&with_header(1, &DICTIONARY.replace("<f8", descr))).unwrap();
    }
    load(&[&SAMPLE[..100], b"\n", &SAMPLE[100..127], &SAMPLE[128..]].concat()).unwrap();
    // NumPy too reads the first of several arrays.
    load(&SAMPLE.repeat(2)).unwrap();
}

#[test]
fn the_other_byte_order_and_memory_order() {
    let mut bytes = with_header(1, &DICTIONARY.replace('<', ">").replace("False", "True"));
    bytes.truncate(bytes.len() - 120);
    bytes
        .extend((0..15).flat_map(|cell| (f64::from(cell % 3 * 10 + cell / 3) + 0.5).to_be_bytes()));
    load(&bytes).unwrap();
}

#[test]
fn another_shape_or_type() {
    let with = |old, new: &str| with_header(1, &DICTIONARY.replace(old, new));
    assert_refused(&with("(3, 5)", "(5, 3)"), Mismatch, &["it has [5, 3], and the field [3, 5]"]);
    assert_refused(&with("(3, 5)", "(15,)"), Mismatch, &["it has [15]"]);
    assert_refused(&with("(3, 5)", "()"), Mismatch, &["it has []"]);
    assert_refused(&with("(3, 5)", &format!("({})", "1,".repeat(30_000))), Mismatch, &["shapes"]);
    assert_refused(&with("3, 5", "18446744073709551615, 4294967296"), Mismatch, &["shapes"]);
    assert_refused(&with("f8", "f4"), Mismatch, &["it holds f32 (\"<f4\"), and the field f64"]);
    assert_refused(&with("f8", "i8"), Mismatch, &["it holds i64"]);
    assert_refused(&with("<f8", "|O"), Mismatch, &["the type \"|O\""]);
    assert_refused(&with("<f8", "é\x1b[2J"), Mismatch, &["types differ"]);
    assert_refused(&with("'<f8'", "[('x', '<f8')]"), Io, &["records"]);
}

#[test]
fn a_file_that_ends_early() {
    assert_refused(b"", Io, &["it is empty"]);
    for len in [1, 6, 7, 9, 10, 127] {
        assert_refused(&SAMPLE[..len], Io, &["too short", "header"]);
    }
    assert_refused(&SAMPLE[..128], Io, &["too short", "0 of 120 bytes"]);
    assert_refused(&SAMPLE[..247], Io, &["too short", "119 of 120 bytes"]);
}

#[test]
fn a_file_that_is_malformed() {
    assert_refused(b"1.0,2.0\n3.0,4.0\n", Io, &["not a .npy file"]);
    assert_refused(b"PK\x03\x04........", Io, &["zip archive"]);
    assert_refused(&with_header(4, DICTIONARY), Io, &["version 4.0"]);
    assert_refused(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", Io, &["claims 4294967295 bytes"]);
    assert_refused(&[&SAMPLE[..127], b"\r", &SAMPLE[127..]].concat(), Io, &["malformed"]);
    let padded_last = [&SAMPLE[..100], b"\r\n", &SAMPLE[100..127], &SAMPLE[128..]].concat();
    assert_refused(&padded_last, Io, &["malformed"]);
    let (deep, huge) = ("(".repeat(60_000), "9".repeat(60_000));
    for (old, new) in [
        ("(", &*deep),
        ("3", &huge),
        ("3", "-3"),
        ("False", "0"),
        ("}", "} x"),
        ("'shape': (3, 5),", ""),
    ] {
        assert_refused(&with_header(1, &DICTIONARY.replace(old, new)), Io, &["malformed"]);
    }
}

#[test]
fn no_change_to_one_byte_of_the_header_panics() {
    let file = tempfile::NamedTempFile::new().unwrap();
    run(1, &|world| {
        let (mut field, mut refused) = (sample(world)?, 0);
        for (place, byte) in (0..72).flat_map(|place| b"\0 '(),9L}\xc3\xff".map(|it| (place, it))) {
            fs::write(&file, [&SAMPLE[..place], &[byte], &SAMPLE[place + 1..]].concat())?;
            match field.load(&file) {
                Ok(()) => assert_eq!(field.padded(), sample(world)?.padded(), "{place}, {byte}"),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 700, "{refused}");
        Ok(())
    });
}

#[test]
#[cfg(unix)]
fn what_is_no_file_is_neither_read_nor_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (missing, pipe) = (folder.path().join("no/u.npy"), folder.path().join("pipe"));
    assert_prints(std::process::Command::new("mkfifo").arg(&pipe), "");
    for (path, says) in
        [(&*missing, "No such file"), (&pipe, "regular file"), (folder.path(), "regular file")]
    {
        let says = [says, path.to_str().unwrap()];
        assert_error(&load_path(path).unwrap_err(), Io, &says);
        run(2, &|world| {
            let mut field = sample(world)?;
            assert_error(&field.save(path).unwrap_err(), Io, &says);
            Ok(field.exchange()?)
        });
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
