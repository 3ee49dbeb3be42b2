//! Files go to NumPy and come from it.

use std::fmt::Debug;
use std::path::Path;
use std::process::Command;

use num_complex::Complex;
use spmd::array::{Field, Grid, Layout, Number};

use crate::support::*;

/// Checks each file in a folder, and writes it again in every form that NumPy has.
const SCRIPT: &str = r#"
import itertools, pathlib, sys
import numpy as np

paths = list(pathlib.Path(sys.argv[1]).glob("*.npy"))
for path in paths:
    dtype, *shape = path.stem.split("-")
    shape = tuple(map(int, shape))
    numbers = (np.arange(np.prod(shape)) % 127).reshape(shape)
    expected = (numbers - 1j * numbers if "complex" in dtype else numbers).astype(dtype)
    found = np.load(path)
    assert (found.dtype, found.shape) == (expected.dtype, shape) and (found == expected).all(), path
    for n, (bytes, order, version) in enumerate(itertools.product("<>", "CF", (1, 2, 3))):
        with open(path.with_suffix(f".{n}"), "wb") as file:
            array = expected.astype(expected.dtype.newbyteorder(bytes), order=order)
            np.lib.format.write_array(file, array, version=(version, 0))
print(len(paths), "files agree")
"#;

/// Saves a file, or with `is_back`, loads NumPy's forms of it on another number of ranks.
fn pass<E: Number + PartialEq + Debug, const N: usize>(
    (folder, is_back): (&Path, bool),
    dtype: &str,
    shape: [usize; N],
    from: fn(u8) -> E,
) where
    spmd::array::ndarray::Dim<[usize; N]>: spmd::array::ndarray::Dimension,
{
    let path = folder.join(format!("{dtype}-{}.npy", shape.map(|len| len.to_string()).join("-")));
    run(if is_back { 3 } else { 4 }, &|world| {
        let grid = Grid::new(world, Layout::new(shape))?;
        let number = |index: [usize; N]| (0..N).fold(0, |it, axis| it * shape[axis] + index[axis]);
        let field = Field::from_fn(&grid, 1, |index| from((number(index) % 127) as u8));
        if !is_back {
            return Ok(field.save(&path)?);
        }
        for form in 0..12 {
            let mut loaded = Field::new(&grid, 1, from(0));
            loaded.load(path.with_extension(form.to_string()))?;
            assert!(loaded.padded().as_slice() == field.padded().as_slice(), "{path:?}, {form}");
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs Debian's python3-numpy"]
fn every_type_order_and_version_goes_both_ways() {
    let folder = tempfile::tempdir().unwrap();
    for is_back in [false, true] {
        let way = (folder.path(), is_back);
        pass(way, "uint8", [5, 7], |n| n);
        pass(way, "uint16", [5, 7], u16::from);
        pass(way, "uint32", [5, 7], u32::from);
        pass(way, "uint64", [5, 7], u64::from);
        pass(way, "uintp", [5, 7], usize::from);
        pass(way, "int8", [5, 7], |n| n as i8);
        pass(way, "int16", [5, 7], i16::from);
        pass(way, "int32", [5, 7], i32::from);
        pass(way, "int64", [5, 7], i64::from);
        pass(way, "intp", [5, 7], isize::from);
        pass(way, "float32", [5, 7], f32::from);
        pass(way, "complex64", [5, 7], |n| Complex::new(f32::from(n), -f32::from(n)));
        pass(way, "complex128", [5, 7], |n| Complex::new(f64::from(n), -f64::from(n)));
        pass(way, "float64", [11], f64::from);
        pass(way, "float64", [0, 3], f64::from);
        pass(way, "float64", [2, 3, 4, 5], f64::from);
        // These have several chunks, whose ends lie on different axes.
        pass(way, "float64", [70_001, 2], f64::from);
        pass(way, "float64", [3, 3, 170, 171], f64::from);
        if !is_back {
            let mut python = Command::new("/usr/bin/python3");
            assert_prints(python.args(["-c", SCRIPT]).arg(folder.path()), "18 files agree");
        }
    }
}
