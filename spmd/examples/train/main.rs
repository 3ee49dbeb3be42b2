//! Data-parallel training of a small neural network that reads handwritten digits.
//!
//! ```text
//! cargo run --release --example train
//! ```
//!
//! Every rank has a copy of the model and takes a share of each batch. Each layer's gradient is a
//! bucket, which the ranks add up while the backward pass goes on to the next layer. The sums have
//! the same bits on every rank, so the copies never drift apart.
//!
//! The data are 1,797 images of 8 by 8 pixels from "Optical Recognition of Handwritten Digits", by
//! E. Alpaydin and C. Kaynak, in the UCI Machine Learning Repository. The smartcore crate ships
//! them.

mod model;

use std::hash::{DefaultHasher, Hasher};

use spmd::op::Sum;
use spmd::{Transport, World};

use model::{FIRST_LAYER, Model, PARAMETERS, PIXELS, Pass};

const EPOCHS: usize = 20;
const BATCH: usize = 64;
const LEARNING_RATE: f32 = 0.5;
/// Images that training never sees.
const TEST_IMAGES: usize = 360;
const REQUIRED_ACCURACY: f64 = 0.95;

fn main() -> Result<(), spmd::LaunchError> {
    let digits = smartcore::dataset::digits::load_dataset();
    let pixels: Vec<f32> = digits.data.iter().map(|darkness| darkness / 16.0).collect();
    let labels = digits.target.iter().map(|&digit| digit as usize);
    let images: Vec<(&[f32], usize)> = pixels.chunks(PIXELS).zip(labels).collect();

    spmd::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        // One seed gives every rank the same first model and the same batches.
        let mut random = fastrand::Rng::with_seed(1);
        let mut model = Model::new(&mut random);
        let mut images = images.clone();
        random.shuffle(&mut images);
        let (test, training) = images.split_at_mut(TEST_IMAGES);

        let mut accuracy = 0.0;
        for epoch in 1..=EPOCHS {
            random.shuffle(training);
            let mut loss = 0.0;
            for batch in training.chunks(BATCH) {
                let share = batch.iter().skip(rank).step_by(size);
                let passes: Vec<_> =
                    share.map(|&(image, digit)| model.pass(image, digit)).collect();
                passes.iter().for_each(|pass| loss += pass.loss);
                let gradient = backward(world, &model, &passes)?;
                model.descend(&gradient, LEARNING_RATE / BATCH as f32);
            }

            let share = test[world.share(test.len())].iter();
            let correct = share.filter(|&&(image, digit)| model.read(image) == digit).count();
            accuracy = world.all_reduce_scalar(correct, Sum)? as f64 / test.len() as f64;
            let loss = world.all_reduce_scalar(loss, Sum)? / training.len() as f32;
            if rank == 0 {
                println!("epoch {epoch:2}: loss {loss:.3}, test accuracy {:.1}%", 100.0 * accuracy);
            }
        }

        let mut first_copy = model.parameters;
        world.broadcast(0, &mut first_copy)?;
        if model.parameters != first_copy {
            return Err("this rank's model differs from rank 0's".into());
        }
        if rank == 0 {
            let mut checksum = DefaultHasher::new();
            checksum.write(bytemuck::cast_slice(&model.parameters));
            println!("the model's checksum is {:016x}", checksum.finish());
        }
        if accuracy < REQUIRED_ACCURACY {
            return Err(format!("the accuracy is {accuracy:.3}, below {REQUIRED_ACCURACY}").into());
        }
        Ok(())
    })
}

/// The gradient of the loss over all ranks' passes.
fn backward<T: Transport>(
    world: &mut World<T>,
    model: &Model,
    passes: &[Pass],
) -> spmd::Result<[f32; PARAMETERS]> {
    let mut gradient = [0.0; PARAMETERS];
    let (first, second) = gradient.split_at_mut(FIRST_LAYER);
    world.overlap(|ops| {
        model.add_second_layers_gradient(passes, second);
        let second = ops.all_reduce(second, Sum);
        model.add_first_layers_gradient(passes, first);
        ops.all_reduce(first, Sum).wait()?;
        second.wait().map(drop)
    })?;
    Ok(gradient)
}
