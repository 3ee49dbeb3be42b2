//! The benchmark's matrix. Nothing here communicates.

use std::ops::Range;

use crate::Class;

/// Some consecutive rows of a sparse matrix, one after another. A product is bound by the speed of
/// memory, so the entries are packed tightly.
#[derive(Default)]
pub(crate) struct Band {
    rows: Vec<Range<usize>>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

impl Band {
    /// The matrix is a weighted sum of the outer products of random sparse vectors, plus a multiple
    /// of the identity. Every rank draws all the vectors, and keeps what falls in its own rows.
    pub(crate) fn generate(class: &Class, rows: Range<usize>) -> Self {
        const SMALLEST_WEIGHT: f64 = 0.1;
        let mut terms: Vec<_> =
            rows.clone().map(|row| vec![(row, SMALLEST_WEIGHT - class.shift)]).collect();
        let mut random = Random::new();
        for k in 0..class.order {
            let weight = SMALLEST_WEIGHT.powf(k as f64 / class.order as f64);
            let vector = sparse_vector(class, k, &mut random);
            for &(row, a) in vector.iter().filter(|(row, _)| rows.contains(row)) {
                let products = vector.iter().map(|&(column, b)| (column, weight * a * b));
                terms[row - rows.start].extend(products);
            }
        }
        let mut band = Self::default();
        for row in terms {
            band.push_row(row);
        }
        band
    }

    /// These rows of the product with a whole vector.
    pub(crate) fn times(&self, vector: &[f64]) -> Vec<f64> {
        let product = |row: &Range<usize>| {
            let entries = self.columns[row.clone()].iter().zip(&self.values[row.clone()]);
            entries.map(|(&column, value)| value * vector[column as usize]).sum()
        };
        self.rows.iter().map(product).collect()
    }

    /// Terms that fall in the same column are added together.
    fn push_row(&mut self, mut terms: Vec<(usize, f64)>) {
        terms.sort_by_key(|&(column, _)| column);
        let start = self.values.len();
        for same_column in terms.chunk_by(|a, b| a.0 == b.0) {
            self.columns.push(same_column[0].0 as u32);
            self.values.push(same_column.iter().map(|&(_, value)| value).sum());
        }
        self.rows.push(start..self.values.len());
    }
}

/// Random values at distinct random places, and then 0.5 at place `k`.
fn sparse_vector(class: &Class, k: usize, random: &mut Random) -> Vec<(usize, f64)> {
    let mut vector = Vec::new();
    while vector.len() < class.entries {
        let value = random.draw();
        let place = (class.order.next_power_of_two() as f64 * random.draw()) as usize;
        if place < class.order && vector.iter().all(|&(taken, _)| taken != place) {
            vector.push((place, value));
        }
    }
    vector.retain(|&(place, _)| place != k);
    vector.push((k, 0.5));
    vector
}

/// The benchmark's linear congruential generator.
struct Random(u64);

impl Random {
    const MODULUS: u64 = 1 << 46;

    fn new() -> Self {
        let mut random = Self(314_159_265);
        // The published answers depend on skipping the first number.
        random.draw();
        random
    }

    fn draw(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(1_220_703_125) % Self::MODULUS;
        self.0 as f64 / Self::MODULUS as f64
    }
}
