//! A three-dimensional Fourier transform on pencils.
//!
//! ```text
//! cargo run --release --example fft --features fft
//! ```
//!
//! A pencil is a block that has whole lines along one axis, so those lines can be transformed where
//! they are. A transpose then turns the pencils along the next axis. The result must have the bits
//! of the serial transform, which in turn is checked against the definition.

use std::f64::consts::TAU;
use std::hash::{DefaultHasher, Hasher};

use rustfft::FftPlanner;
use rustfft::num_complex::Complex64;
use spmd::BoxError;
use spmd::array::ndarray::{Array1, Array3, ArrayViewMut3, Axis};
use spmd::array::{Field, Grid, Layout};

const SHAPE: [usize; 3] = [48, 40, 35];

fn main() -> Result<(), spmd::LaunchError> {
    spmd::run(|world| {
        let pencils = |ranks| Grid::new(world, Layout::new(SHAPE).ranks(ranks));
        let mut field = Field::from_fn(&pencils([0, 0, 1])?, 0, signal);
        transform(field.owned_mut(), Axis(2));
        for (axis, ranks) in [(Axis(1), [0, 1, 0]), (Axis(0), [1, 0, 0])] {
            let mut turned = Field::new(&pencils(ranks)?, 0, Complex64::ZERO);
            turned.copy_from(&field)?;
            transform(turned.owned_mut(), axis);
            field = turned;
        }
        field.gather(0)?.map_or(Ok(()), check)
    })
}

/// A chirp, which has some of every frequency.
fn signal([i, j, k]: [usize; 3]) -> Complex64 {
    let phase = (i * i + 2 * j * j + 3 * k * k + i * j * k) as f64 / 100.0;
    Complex64::from_polar(1.0 + i as f64 / 10.0, phase)
}

/// Transforms every line along one axis.
fn transform(mut array: ArrayViewMut3<Complex64>, axis: Axis) {
    let fft = FftPlanner::new().plan_fft_forward(array.len_of(axis));
    let mut line = Array1::zeros(fft.len());
    let mut scratch = vec![Complex64::ZERO; fft.get_inplace_scratch_len()];
    for mut lane in array.lanes_mut(axis) {
        line.assign(&lane);
        fft.process_with_scratch(line.as_slice_mut().expect("it is contiguous"), &mut scratch);
        lane.assign(&line);
    }
}

fn check(spectrum: Array3<Complex64>) -> Result<(), BoxError> {
    let input = Array3::from_shape_fn(SHAPE, |index| signal(index.into()));
    let mut serial = input.clone();
    for axis in [Axis(2), Axis(1), Axis(0)] {
        transform(serial.view_mut(), axis);
    }
    if spectrum != serial {
        return Err("the result differs from the serial transform".into());
    }

    for frequency in [[0, 0, 0], [1, 2, 3], [47, 20, 34]] {
        let (expected, found) = (coefficient(&input, frequency), spectrum[frequency]);
        if found.is_nan() || (found - expected).norm() > 1e-9 * expected.norm() {
            return Err(format!("coefficient {frequency:?} is {found}, not {expected}").into());
        }
    }

    let mut checksum = DefaultHasher::new();
    for value in &spectrum {
        checksum.write_u64(value.re.to_bits());
        checksum.write_u64(value.im.to_bits());
    }
    println!("{SHAPE:?} agrees with the serial transform; checksum {:016x}", checksum.finish());
    Ok(())
}

/// One coefficient, as the sum that defines it.
fn coefficient(input: &Array3<Complex64>, frequency: [usize; 3]) -> Complex64 {
    let term = |(index, value): ((usize, usize, usize), &Complex64)| {
        let index = <[usize; 3]>::from(index);
        let turns = (0..3).map(|axis| (index[axis] * frequency[axis]) as f64 / SHAPE[axis] as f64);
        value * Complex64::cis(-TAU * turns.sum::<f64>())
    };
    input.indexed_iter().map(term).sum()
}
