//! Data-parallel training of a small neural network that reads handwritten digits.
//!
//! ```text
//! cargo run --release --example train --features train
//! ```
//!
//! Every rank has a copy of the model and takes a share of each batch. Each layer's gradient is a
//! bucket, which the ranks average while the backward pass goes on to the next layer. The means have
//! the same bits on every rank, so the copies never drift apart.
//!
//! The job also outlives the death of any rank. A new process takes its place and gets the model from
//! a survivor, so the result has the same bits as if nothing had happened. Kill some ranks of this,
//! in which the argument is the number of epochs:
//!
//! ```text
//! spmd run -n 4 --respawn 10 target/release/examples/train 2000
//! ```
//!
//! The data are 1,797 images of 8 by 8 pixels from "Optical Recognition of Handwritten Digits", by
//! E. Alpaydin and C. Kaynak, in the UCI Machine Learning Repository. The smartcore crate ships
//! them.

mod model;

use std::hash::{DefaultHasher, Hasher};

use spmd::ErrorKind::{Failed, Lost};
use spmd::op::{Max, Sum};
use spmd::{Transport, World};

use model::{FIRST_LAYER, Model, PARAMETERS, PIXELS, Pass};

const EPOCHS: usize = 20;
const BATCH: usize = 64;
const LEARNING_RATE: f32 = 0.5;
/// Images that training never sees.
const TEST_IMAGES: usize = 360;
const REQUIRED_ACCURACY: f64 = 0.95;

/// An image's pixels, and its digit.
type Image<'a> = (&'a [f32], usize);

/// All that a new process needs. It is the same on every rank that has done as many epochs.
struct State {
    epochs: usize,
    model: Model,
}

fn main() -> Result<(), spmd::BoxError> {
    let epochs = std::env::args().nth(1).map_or(Ok(EPOCHS), |text| text.parse());
    let epochs = epochs.map_err(|_| "the argument is the number of epochs")?;
    let digits = smartcore::dataset::digits::load_dataset();
    let pixels: Vec<f32> = digits.data.iter().map(|darkness| darkness / 16.0).collect();
    let labels = digits.target.iter().map(|&digit| digit as usize);
    let mut images: Vec<Image> = pixels.chunks(PIXELS).zip(labels).collect();
    // Fixed seeds give every rank the same first model and the same batches.
    fastrand::Rng::with_seed(0).shuffle(&mut images);
    let (test, training) = images.split_at(TEST_IMAGES);

    spmd::run(|world| {
        let mut state = State { epochs: 0, model: Model::new(&mut fastrand::Rng::with_seed(1)) };
        let (accuracy, copies_agree) = loop {
            match train(world, &mut state, epochs, training, test) {
                Err(error) if matches!(error.kind(), Lost | Failed) => spmd::rejoin(world)?,
                result => break result?,
            }
        };
        if !copies_agree {
            return Err("the ranks' models differ".into());
        }
        if world.rank() == 0 {
            println!("the model's checksum is {:016x}", checksum(&state.model));
        }
        if accuracy < REQUIRED_ACCURACY {
            return Err(format!("the accuracy is {accuracy:.3}, below {REQUIRED_ACCURACY}").into());
        }
        Ok(())
    })?;
    Ok(())
}

/// Goes on from the rank that is furthest ahead. Returns the accuracy in the end, and whether all
/// ranks have the same model.
fn train<T: Transport>(
    world: &World<T>,
    state: &mut State,
    epochs: usize,
    training: &[Image],
    test: &[Image],
) -> spmd::Result<(f64, bool)> {
    // A call that fails may leave anything in its buffer, so calls work on copies of the state.
    let [done, furthest] = world.all_reduce_scalar([state.epochs, world.rank()], Max)?;
    let mut parameters = state.model.parameters;
    world.broadcast(furthest, &mut parameters)?;
    *state = State { epochs: done, model: Model { parameters } };

    for epoch in done + 1..=epochs {
        let mut model = Model { parameters: state.model.parameters };
        let mut images = training.to_vec();
        fastrand::Rng::with_seed(epoch as u64).shuffle(&mut images);
        let mut loss = 0.0;
        for batch in images.chunks(BATCH) {
            let share = batch.iter().skip(world.rank()).step_by(world.size());
            let passes: Vec<_> = share.map(|&(image, digit)| model.pass(image, digit)).collect();
            loss += passes.iter().map(|pass| pass.loss).sum::<f32>();
            let gradient = backward(world, &model, &passes)?;
            model.descend(&gradient, LEARNING_RATE * world.size() as f32 / BATCH as f32);
        }
        let loss = world.all_reduce_scalar(loss, Sum)? / training.len() as f32;
        let percent = 100.0 * accuracy(world, &model, test)?;
        if world.rank() == 0 {
            println!("epoch {epoch:2}: loss {loss:.3}, test accuracy {percent:.1}%");
        }
        *state = State { epochs: epoch, model };
    }
    let own = checksum(&state.model);
    let copies_agree = world.all_gather(&[own])?.iter().all(|theirs| *theirs == [own]);
    Ok((accuracy(world, &state.model, test)?, copies_agree))
}

fn accuracy<T: Transport>(world: &World<T>, model: &Model, test: &[Image]) -> spmd::Result<f64> {
    let share = test[world.share(test.len())].iter();
    let correct = share.filter(|&&(image, digit)| model.read(image) == digit).count();
    Ok(world.all_reduce_scalar(correct, Sum)? as f64 / test.len() as f64)
}

fn checksum(model: &Model) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytemuck::cast_slice(&model.parameters));
    hasher.finish()
}

/// The mean over the ranks of the gradient of each one's loss.
fn backward<T: Transport>(
    world: &World<T>,
    model: &Model,
    passes: &[Pass],
) -> spmd::Result<[f32; PARAMETERS]> {
    let mut gradient = [0.0; PARAMETERS];
    let (first, second) = gradient.split_at_mut(FIRST_LAYER);
    world.overlap(|ops| {
        model.add_second_layers_gradient(passes, second);
        let second = ops.all_reduce_mean(second);
        model.add_first_layers_gradient(passes, first);
        ops.all_reduce_mean(first).wait()?;
        second.wait().map(drop)
    })?;
    Ok(gradient)
}
