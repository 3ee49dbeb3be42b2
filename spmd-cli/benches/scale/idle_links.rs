//! The memory of a rank whose links are idle, after each has carried a long message both ways.

use spmd::BoxError;

use crate::{World, print_figure, resident_bytes};

pub(crate) fn run(world: &mut World) -> Result<(), BoxError> {
    let (rank, size) = (world.rank(), world.size());
    let (message, mut answer) = (vec![1_u8; 256 << 10], vec![0; 256 << 10]);
    for shift in 1..size {
        world.send_recv(
            (rank + shift) % size,
            (rank + size - shift) % size,
            0,
            &message,
            &mut answer,
        )?;
        world.barrier()?;
    }
    print_figure("idle_bytes", resident_bytes("RssAnon:")?);
    Ok(())
}
