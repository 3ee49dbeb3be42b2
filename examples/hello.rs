//! Every rank learns the sum of all ranks' numbers.
//!
//! ```text
//! cargo run --example hello
//! ```

use spmd::op::Sum;

fn main() -> Result<(), spmd::LaunchError> {
    spmd::run(|world| {
        let total = world.all_reduce_scalar(world.rank() as f64, Sum)?;
        println!("rank {} of {} has {total}", world.rank(), world.size());
        Ok(())
    })
}
