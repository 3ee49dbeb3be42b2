//! Saves and loads fields as NumPy's `.npy` files.
//!
//! Only rank 0 touches the file. It takes the array in chunks that follow each other there, and each
//! chunk is one more copy between tilings. It tells the others how the file has fared, so that all
//! return the same error and the world stays sound.

mod header;
mod number;
mod reader;
mod replacement;

use std::io;
use std::panic::Location;
use std::path::Path;

use bytemuck::cast_slice;
pub use number::Number;
use spmd_core::{Error, ErrorKind, Result};

use self::header::Header;
use self::reader::Reader;
use self::replacement::Replacement;
use crate::field::Field;
use crate::grid::Call;
use crate::patch::Move;
use crate::space::World;
use crate::tiling::{Region, Tiling};

/// A chunk and what is packed for it stay in the cache, and its system call costs little beside it.
const CHUNK_BYTES: usize = 512 << 10;

// `Number` bounds each call and not the block, or the compiler would not show that trait's advice.
impl<E, const N: usize> Field<E, N> {
    /// Collective. Writes the whole array as one NumPy `.npy` file, which any number of ranks can load.
    ///
    /// The file is at rank 0's `path`, as rank 0 sees it. It replaces an older one only when all of
    /// it is on disk, so a kill or a full disk leaves that one whole. No rank needs more than a few
    /// MiB for it. A fault of the file is the same [`Io`](ErrorKind::Io) error on every rank, and
    /// does not fail the world.
    ///
    /// ```
    /// # use spmd::array::{Field, Grid, Layout};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("u.npy");
    /// spmd::mem::launch(4, |world| {
    ///     let grid = Grid::new(world, Layout::new([8, 8]))?;
    ///     Ok(Field::from_fn(&grid, 1, |[i, j]| (i * j) as f32).save(&path)?)
    /// })?;
    /// spmd::mem::launch(3, |world| {
    ///     let mut u = Field::new(&Grid::new(world, Layout::new([8, 8]))?, 0, 0.0_f32);
    ///     u.load(&path)?;
    ///     assert_eq!(world.all_reduce_scalar(u.owned().sum(), spmd::op::Sum)?, 28.0 * 28.0);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), spmd::LaunchError>(())
    /// ```
    #[doc(alias = "checkpoint", alias = "MPI_File_write_all")]
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        E: Number,
    {
        let (world, path) = (self.grid().space().world(), path.as_ref());
        let (shape, report) = (self.grid().shape(), Report::new(&world, "save", path));
        let header = Header::of::<E>(&shape).to_bytes();
        let mut file = Ok(None);
        if world.rank() == 0 {
            file = Replacement::create(path).and_then(|file| file.write(&header)).map(Some);
        }
        report.share(file.as_ref().map(|_| false))?;

        let (mut buffer, mut scratch) = (Vec::new(), Vec::new());
        for chunk in Region::whole(shape).pieces(CHUNK_BYTES / size_of::<E>()) {
            buffer.resize(if world.rank() == 0 { chunk.len() } else { 0 }, E::zeroed());
            let copy = Move::to_blocks(self.tiling(), Tiling::on_rank(0, chunk));
            let plan = copy.plan(Call::Save.tag(0), world.rank());
            plan.copy(&world, self.cells(), &mut buffer, &mut scratch)?;
            // The others send the next chunk while this one is written. They get no further, or
            // rank 0 would have to hold what each of them has sent ahead.
            report.share(file.as_ref().map(|_| false))?;
            if let Ok(Some(sound)) = file {
                file = sound.write(cast_slice(&buffer)).map(Some);
            }
        }
        let committed = file.and_then(|file| file.map_or(Ok(()), Replacement::commit));
        report.share(committed.as_ref().map(|()| false)).map(drop)
    }

    /// Collective. Fills the owned cells from a NumPy `.npy` file of the whole array, at rank 0's
    /// `path`. The file may have either byte order, either memory order and any version of the header.
    ///
    /// Another shape or type is a [`Mismatch`](ErrorKind::Mismatch), and a missing, short or malformed
    /// file is an [`Io`](ErrorKind::Io) error. It is the same on every rank, and leaves the field and
    /// the world as they were. Only if the system fails to read a file that has passed those checks
    /// has the field been changed, which the error then says.
    #[doc(alias = "restart", alias = "MPI_File_read_all")]
    #[track_caller]
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()>
    where
        E: Number,
    {
        let (world, path) = (self.grid().space().world(), path.as_ref());
        let (shape, report) = (self.grid().shape(), Report::new(&world, "load", path));
        let mut file = (world.rank() == 0).then(|| Reader::<E>::open(path, &shape)).transpose();
        let order = file.as_ref().map(|file| file.as_ref().is_some_and(Reader::is_column_major));
        let is_column_major = report.share(order)?;

        let in_file =
            |region: Region<N>| if is_column_major { region.transposed() } else { region };
        let (mut buffer, mut scratch) = (Vec::new(), Vec::new());
        for chunk in in_file(Region::whole(shape)).pieces(CHUNK_BYTES / size_of::<E>()).map(in_file)
        {
            buffer.resize(if world.rank() == 0 { chunk.len() } else { 0 }, E::zeroed());
            // After a fault the chunks still go out, since the others are waiting for them.
            if let Ok(Some(sound)) = file {
                file = sound.read(&chunk.shape, &mut buffer).map(Some);
            }
            let copy = Move::to_blocks(Tiling::on_rank(0, chunk), self.tiling());
            let plan = copy.plan(Call::Load.tag(0), world.rank());
            plan.copy(&world, &buffer, self.cells_mut(), &mut scratch)?;
        }
        report.share(file.as_ref().map(|_| false)).map(drop)
    }
}

/// Tells every rank how rank 0 has fared with a file.
struct Report<'a> {
    world: &'a World,
    verb: &'static str,
    path: &'a Path,
}

impl<'a> Report<'a> {
    fn new(world: &'a World, verb: &'static str, path: &'a Path) -> Self {
        Self { world, verb, path }
    }

    /// Collective. Gives rank 0's outcome. One byte has its flag or its kind of error, and an error's text follows.
    #[track_caller]
    fn share(&self, outcome: Result<bool, &io::Error>) -> Result<bool> {
        const IO: u8 = 2;
        const MISMATCH: u8 = 3;
        let mut bytes = match outcome {
            Ok(flag) => vec![flag.into()],
            Err(cause) => {
                let (Self { verb, path, world }, at) = (self, Location::caller());
                let (path, rank, file, line) =
                    (path.display(), world.world_rank(), at.file(), at.line());
                let text = format!(
                    "cannot {verb} {path}: {cause}\n  seen by rank {rank} at {file}:{line}"
                );
                let is_unlike = cause.get_ref().is_some_and(|cause| cause.is::<reader::Unlike>());
                [&[if is_unlike { MISMATCH } else { IO }], text.as_bytes()].concat()
            }
        };
        self.world.broadcast_vec(0, &mut bytes)?;
        match &bytes[..] {
            [IO, text @ ..] => Err(Error::new(ErrorKind::Io, String::from_utf8_lossy(text))),
            [MISMATCH, text @ ..] => {
                Err(Error::new(ErrorKind::Mismatch, String::from_utf8_lossy(text)))
            }
            flag => Ok(flag == [1]),
        }
    }
}
