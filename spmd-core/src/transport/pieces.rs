//! Bytes that lie in several places.

/// A payload that lies in pieces in the sender's memory, for [`send_pieces`](super::Transport::send_pieces).
/// As an iterator it gives those that are left, in order.
#[derive(Clone, Debug)]
pub struct Pieces<'a> {
    /// What is left of the current piece. It may go on past `len`, as the last of `rest` may.
    first: &'a [u8],
    /// Each with a rank, which means nothing here.
    rest: &'a [(usize, &'a [u8])],
    len: usize,
}

impl<'a> Pieces<'a> {
    /// How many bytes are left.
    #[inline]
    pub fn bytes_left(&self) -> usize {
        self.len
    }

    /// Takes the next bytes, and fills `buffer` with them.
    ///
    /// # Panics
    ///
    /// If too few are left.
    pub fn fill(&mut self, mut buffer: &mut [u8]) {
        assert!(buffer.len() <= self.len, "the buffer is longer than the payload");
        let (mut piece, mut rest) = (self.first, self.rest);
        self.len -= buffer.len();
        while piece.len() < buffer.len() {
            let place;
            (place, buffer) = buffer.split_at_mut(piece.len());
            spmd_kernels::copy(place, piece);
            (piece, rest) = (rest[0].1, &rest[1..]);
        }
        spmd_kernels::copy(buffer, &piece[..buffer.len()]);
        (self.first, self.rest) = (&piece[buffer.len()..], rest);
    }

    #[inline]
    pub(crate) fn whole(bytes: &'a [u8]) -> Self {
        Self { first: bytes, rest: &[], len: bytes.len() }
    }

    pub(crate) fn joined(parts: &'a [(usize, &'a [u8])]) -> Self {
        let mut pieces = Self::whole(&[]);
        (pieces.rest, pieces.len) = (parts, parts.iter().map(|part| part.1.len()).sum());
        pieces.skip_bytes(0);
        pieces
    }

    /// The first bytes, up to `len`.
    #[inline]
    pub(crate) fn up_to(&self, len: usize) -> Self {
        Self { len: self.len.min(len), ..*self }
    }

    /// `None` if they are not in one piece.
    #[inline]
    pub(crate) fn contiguous(&self) -> Option<&'a [u8]> {
        self.first.get(..self.len)
    }

    pub(crate) fn skip_bytes(&mut self, mut len: usize) {
        while let Some(piece) = self.next_up_to(len) {
            len -= piece.len();
        }
    }

    /// `None` once `most` is 0 or nothing is left.
    #[inline(always)]
    fn next_up_to(&mut self, most: usize) -> Option<&'a [u8]> {
        while self.first.is_empty() {
            self.first = self.rest.split_off_first()?.1;
        }
        let piece = self.first.split_off(..most.min(self.len).min(self.first.len()))?;
        self.len -= piece.len();
        (!piece.is_empty()).then_some(piece)
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.next_up_to(usize::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_stretch_of_the_pieces_comes_out_whole() {
        let parts = [&b""[..], b"abc", b"", b"", b"d", b"efgh", b""].map(|part| (0, part));
        for start in 0..=8 {
            for end in start..=8 {
                let mut all = Pieces::joined(&parts);
                all.skip_bytes(start);
                let (mut stretch, wanted) = (all.up_to(end - start), &b"abcdefgh"[start..end]);
                let is_one_piece = stretch.clone().count() <= 1;
                assert_eq!(stretch.contiguous(), is_one_piece.then_some(wanted));
                let mut found = vec![0; wanted.len() / 2];
                stretch.fill(&mut found);
                found.extend(stretch.flatten());
                assert_eq!(found, wanted);
            }
        }
    }
}
