//! A sum of `f64` with no rounding until the end, after Radford Neal's superaccumulators.
//!
//! The sum is one long fixed-point integer, in units of the least subnormal. Ranks combine theirs by
//! adding words, which is exact, so the order does not matter. The `xsum` crate has the same method
//! but keeps its words private, so its sums cannot be sent.

/// A word holds 32 bits of the sum, and the rest of its `i64` takes carries.
const DIGIT: u32 = 32;
/// An `f64` spans 2098 bits, and there can be 2^64 of them on each rank.
const DIGITS: usize = 69;
/// The words after the digits count these.
const NANS: usize = DIGITS;
const POSITIVE_INFINITIES: usize = DIGITS + 1;
const NEGATIVE_INFINITIES: usize = DIGITS + 2;
const NEGATIVE_ZEROS: usize = DIGITS + 3;
const OTHER_VALUES: usize = DIGITS + 4;

const FRACTION: u32 = 52;
const FRACTION_MASK: u64 = (1 << FRACTION) - 1;
const MAX_EXPONENT: usize = 0x7ff;
/// One bin for each sign and exponent.
const BINS: usize = 1 << 12;
/// Up to this many values, clearing and emptying the bins costs more than it saves.
const FEW: usize = 512;

pub(crate) struct ExactSum {
    words: [i64; OTHER_VALUES + 1],
    /// Additions since the carries were last passed on.
    pending: u32,
}

impl ExactSum {
    #[inline]
    pub(crate) fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut sum = Self { words: [0; OTHER_VALUES + 1], pending: 0 };
        let mut values = values.map(f64::to_bits).fuse();
        values.by_ref().take(FEW).for_each(|bits| sum.add(bits));
        if let Some(bits) = values.next() {
            sum.add(bits);
            sum.add_through_bins(values);
        }
        sum.carry();
        sum
    }

    /// The word-by-word total of several sums' words is their sum.
    pub(crate) fn words(&mut self) -> &mut [i64] {
        &mut self.words
    }

    /// To the nearest, and to even on a tie.
    pub(crate) fn round(mut self) -> f64 {
        let has = |word: usize| self.words[word] != 0;
        match (has(NANS), has(POSITIVE_INFINITIES), has(NEGATIVE_INFINITIES)) {
            (false, false, false) if has(NEGATIVE_ZEROS) && !has(OTHER_VALUES) => return -0.0,
            (false, false, false) => {}
            (false, true, false) => return f64::INFINITY,
            (false, false, true) => return f64::NEG_INFINITY,
            _ => return f64::NAN,
        }
        self.carry();
        let negative = self.words[DIGITS - 1] < 0;
        if negative {
            self.words[..DIGITS].iter_mut().for_each(|word| *word = word.wrapping_neg());
            self.carry();
        }
        let magnitude = f64::from_bits(self.round_magnitude().min(f64::INFINITY.to_bits()));
        if negative { -magnitude } else { magnitude }
    }

    /// Values with one sign and exponent add up as plain integers, until their bin overflows.
    #[inline]
    fn add_through_bins(&mut self, values: impl Iterator<Item = u64>) {
        let mut bins = [0u64; BINS];
        values.for_each(|bits| {
            let bin = (bits >> FRACTION) as usize;
            // Zeros, subnormals, infinities and NaN: the least and the greatest exponent.
            if (bin + 1) & MAX_EXPONENT <= 1 {
                return self.add_unusual(bits);
            }
            let (total, overflowed) =
                bins[bin].overflowing_add(bits & FRACTION_MASK | 1 << FRACTION);
            bins[bin] = total;
            if overflowed {
                self.add_overflow(bin);
            }
        });
        for (bin, &total) in bins.iter().enumerate().filter(|&(_, &total)| total != 0) {
            self.add_scaled(bin, total, 0);
        }
    }

    #[cold]
    fn add_overflow(&mut self, bin: usize) {
        self.add_scaled(bin, 1, u64::BITS);
    }

    #[inline]
    fn add_unusual(&mut self, bits: u64) {
        // Sparse data is mostly this.
        if bits == 0 {
            self.words[OTHER_VALUES] = 1;
        } else {
            self.add(bits);
        }
    }

    fn add(&mut self, bits: u64) {
        let (bin, fraction, value) =
            ((bits >> FRACTION) as usize, bits & FRACTION_MASK, f64::from_bits(bits));
        match bin & MAX_EXPONENT {
            MAX_EXPONENT if value.is_nan() => self.words[NANS] = 1,
            MAX_EXPONENT if value > 0.0 => self.words[POSITIVE_INFINITIES] = 1,
            MAX_EXPONENT => self.words[NEGATIVE_INFINITIES] = 1,
            0 if bits == (-0.0f64).to_bits() => self.words[NEGATIVE_ZEROS] = 1,
            // A subnormal has the scale of the least exponent, and no leading one.
            0 => self.add_scaled(bin + 1, fraction, 0),
            _ => self.add_scaled(bin, fraction | 1 << FRACTION, 0),
        }
    }

    /// Adds `mantissa << shift` with the sign and exponent of `bin`.
    fn add_scaled(&mut self, bin: usize, mantissa: u64, shift: u32) {
        let position = (bin & MAX_EXPONENT) as u32 - 1 + shift;
        let shifted = u128::from(mantissa) << (position % DIGIT);
        let sign = if bin > MAX_EXPONENT { -1 } else { 1 };
        for (index, word) in self.words[(position / DIGIT) as usize..][..3].iter_mut().enumerate() {
            *word += sign * i64::from((shifted >> (DIGIT * index as u32)) as u32);
        }
        self.words[OTHER_VALUES] = 1;
        self.pending += 1;
        if self.pending == 1 << 30 {
            self.carry();
        }
    }

    /// Leaves every digit in `0..2^32` but the last, which has the sign. It wraps only on words
    /// that no honest peer sends.
    fn carry(&mut self) {
        for index in 0..DIGITS - 1 {
            self.words[index + 1] = self.words[index + 1].wrapping_add(self.words[index] >> DIGIT);
            self.words[index] &= (1 << DIGIT) - 1;
        }
        self.pending = 0;
    }

    /// The bits of the nearest `f64`, or more than those of infinity.
    fn round_magnitude(&self) -> u64 {
        let digits = &self.words[..DIGITS];
        let top = digits.iter().rposition(|&digit| digit != 0).unwrap_or(0);
        let (rest, leading) = digits[..=top].split_at(top.saturating_sub(2));
        let leading =
            leading.iter().rfold(0u128, |bits, &digit| bits << DIGIT | u128::from(digit as u32));
        // Below 2^53 every integer is an `f64`, and is its own bits.
        let Some(excess) = (u128::BITS - leading.leading_zeros()).checked_sub(FRACTION + 2) else {
            return leading as u64;
        };
        let (mantissa, half) = ((leading >> (excess + 1)) as u64, leading >> excess & 1 == 1);
        let beyond_half =
            leading & ((1 << excess) - 1) != 0 || rest.iter().any(|&digit| digit != 0);
        let exponent = rest.len() as u64 * u64::from(DIGIT) + u64::from(excess) + 1;
        // The mantissa's leading one adds 1 to the exponent, and so may the rounding.
        (exponent << FRACTION) + mantissa + u64::from(half && (beyond_half || mantissa & 1 == 1))
    }
}
