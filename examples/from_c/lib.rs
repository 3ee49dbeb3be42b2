//! A Rust library for an MPI program in C, which is `main.c`. It works on whichever communicator the
//! program hands it.
//!
//! ```sh
//! cargo build --release --example from_c
//! mpicc examples/from_c/main.c target/release/examples/libfrom_c.so -o from_c
//! mpirun -n 4 ./from_c
//! ```
#![allow(unsafe_code)]

use std::ffi::c_int;

/// Collective. Writes the correctly rounded sum of all ranks' values, and returns 0. On an error it
/// prints that, and returns 1.
///
/// # Safety
///
/// `comm` must come from `MPI_Comm_c2f`, and `values` must point to `count` numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn exact_sum(
    comm: c_int,
    values: *const f64,
    count: usize,
    sum: &mut f64,
) -> c_int {
    // SAFETY: the caller vouches for the handle and the values.
    let (world, values) = unsafe {
        let world = spmd::mpi::adopt(comm, spmd::Options::default());
        (world, if count == 0 { &[] } else { std::slice::from_raw_parts(values, count) })
    };
    // A library with many calls would keep its world, since making one costs far more than this sum.
    let outcome = world.and_then(|world| {
        *sum = world.exact_sum(values)?;
        world.close()
    });
    outcome.inspect_err(|error| eprintln!("exact_sum: {error}")).map_or(1, |()| 0)
}
