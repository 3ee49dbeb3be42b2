//! Checks a `.npy` file against a field, and reads its data in this machine's form.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;
use std::{error, fmt};

use bytemuck::cast_slice_mut;
use ndarray::{ArrayViewD, ArrayViewMutD, IxDyn, ShapeBuilder};

use super::header::{Header, invalid};
use super::number::Number;

/// The most axes of a file's shape that an error shows.
const SHOWN: usize = 32;

pub(super) struct Reader<E> {
    file: File,
    header: Header,
    /// A chunk as a column-major file has it.
    columns: Vec<E>,
}

/// The file is sound, but has another shape or type than the field.
#[derive(Debug)]
pub(super) struct Unlike(String);

impl<E: Number> Reader<E> {
    pub(super) fn open(path: &Path, shape: &[usize]) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        if !fs::metadata(path)?.is_file() {
            return Err(invalid("it is not a regular file"));
        }
        let mut file = File::open(path)?;
        let (header, field) = (Header::read(&mut file)?, Header::of::<E>(shape));
        let unlike = |problem| Err(io::Error::other(Unlike(problem)));
        if header.code() != field.code() {
            let (theirs, ours) = (header.type_name(), field.type_name());
            return unlike(format!("the types differ: it holds {theirs}, and the field {ours}"));
        }
        if header.shape != field.shape {
            let theirs = &header.shape[..header.shape.len().min(SHOWN)];
            return unlike(format!(
                "the shapes differ: it has {theirs:?}, and the field {shape:?}"
            ));
        }
        let needed = shape.iter().product::<usize>() as u128 * size_of::<E>() as u128;
        let found = file.metadata()?.len().saturating_sub(file.stream_position()?);
        if u128::from(found) < needed {
            return Err(invalid(format!(
                "it is too short: it has {found} of {needed} bytes of data"
            )));
        }
        Ok(Self { file, header, columns: Vec::new() })
    }

    pub(super) fn is_column_major(&self) -> bool {
        self.header.fortran_order
    }

    /// Reads the next chunk, which has that shape, and gives it in row-major order.
    pub(super) fn read(mut self, shape: &[usize], chunk: &mut [E]) -> io::Result<Self> {
        let bytes: &mut [u8] = cast_slice_mut(chunk);
        self.file.read_exact(bytes).map_err(|error| {
            io::Error::other(format!("{error}; the field's values are now unspecified"))
        })?;
        if self.header.is_swapped() {
            bytes.chunks_exact_mut(E::WORD).for_each(<[u8]>::reverse);
        }
        if self.is_column_major() {
            const FITS: &str = "a chunk has the cells of its shape";
            (*chunk).clone_into(&mut self.columns);
            let columns = ArrayViewD::from_shape(IxDyn(shape).f(), &self.columns).expect(FITS);
            ArrayViewMutD::from_shape(shape, chunk).expect(FITS).assign(&columns);
        }
        Ok(self)
    }
}

impl fmt::Display for Unlike {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for Unlike {}
