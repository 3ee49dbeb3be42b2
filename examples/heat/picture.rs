//! The plate as a picture, at the start and at the end. Nothing here communicates.

use std::fs::File;
use std::path::Path;

use spmd::BoxError;
use spmd::array::ndarray::ArrayView2;

use crate::{HEIGHT, WIDTH};

const STAMP: [&[u8; 23]; 11] = [
    b"                       ",
    b"                     # ",
    b"                     # ",
    b"  ###  ###  ####   ### ",
    b" #     #  # # # # #  # ",
    b"  ##   #  # # # # #  # ",
    b"    #  #  # # # # #  # ",
    b" ###   ###  # # #  ### ",
    b"       #               ",
    b"       #               ",
    b"                       ",
];

/// Hot letters on a cold plate.
pub(crate) fn initial_heat([y, x]: [usize; 2]) -> f64 {
    let line = STAMP[y * STAMP.len() / HEIGHT];
    f64::from(line[x * line.len() / WIDTH] == b'#')
}

/// Writes a PNG in the colours of glowing metal: black, red, yellow, white.
pub(crate) fn write(path: &Path, plate: ArrayView2<f64>) -> Result<(), BoxError> {
    // Casts saturate, so each channel rises in its own third of the range.
    let colour = |heat: &f64| [0.0, 1.0, 2.0].map(|start| ((3.0 * heat - start) * 255.0) as u8);
    let pixels: Vec<u8> = plate.iter().flat_map(colour).collect();

    let mut encoder = png::Encoder::new(File::create(path)?, WIDTH as u32, HEIGHT as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    Ok(writer.finish()?)
}
