//! The CG kernel of NASA's NAS Parallel Benchmarks: an eigenvalue of a random sparse matrix, by
//! inverse power iteration with conjugate gradients, checked against the published value.
//!
//! ```text
//! cargo run --release --example cg                   # classes S, W and A
//! cargo run --release --example cg -- W              # only class W
//! cargo run --release --example cg -- --pipelined    # with the solver in pipelined.rs
//! ```
//!
//! Each rank holds a band of the matrix's rows, and the same band of every vector. Dot products go
//! through `exact_sum`, so the answer has the same bits with any number of ranks. The pipelined
//! solver's sums are rounded, so its bits depend on that number.

mod matrix;
mod pipelined;

use std::time::Instant;

use spmd::{BoxError, Transport, World};

use matrix::Band;

/// A problem size of the benchmark, with NASA's answer.
struct Class {
    name: &'static str,
    order: usize,
    entries: usize,
    shift: f64,
    zeta: f64,
}

const CLASSES: [Class; 3] = [
    Class { name: "S", order: 1400, entries: 7, shift: 10.0, zeta: 8.5971775078648 },
    Class { name: "W", order: 7000, entries: 8, shift: 12.0, zeta: 10.362595087124 },
    Class { name: "A", order: 14000, entries: 11, shift: 20.0, zeta: 17.130235054029 },
];
const PIPELINED: &str = "--pipelined";
const ROUNDS: usize = 15;
const STEPS: usize = 25;
const TOLERANCE: f64 = 1e-10;

fn main() -> Result<(), spmd::LaunchError> {
    spmd::run(|world| {
        let is_pipelined = std::env::args_os().any(|argument| argument == PIPELINED);
        for class in chosen_classes()? {
            benchmark(world, class, is_pipelined)?;
        }
        Ok(())
    })
}

fn chosen_classes() -> Result<Vec<&'static Class>, String> {
    let mut chosen = Vec::new();
    for name in std::env::args_os().skip(1).filter(|argument| argument != PIPELINED) {
        let class = CLASSES.iter().find(|class| name.eq_ignore_ascii_case(class.name));
        chosen.push(
            class.ok_or(format!("{name:?} is not a class: choose S, W or A, or {PIPELINED}"))?,
        );
    }
    Ok(if chosen.is_empty() { CLASSES.iter().collect() } else { chosen })
}

fn benchmark<T: Transport>(
    world: &World<T>,
    class: &Class,
    is_pipelined: bool,
) -> Result<(), BoxError> {
    let (rank, size) = (world.rank(), world.size());
    if rank == 0 {
        println!("class {}: {} unknowns, ranks: {size}", class.name, class.order);
    }
    let rows = world.share(class.order);
    let mut x = vec![1.0; rows.len()];
    let a = Band::generate(class, rows);

    let start = Instant::now();
    let mut zeta = 0.0;
    for round in 1..=ROUNDS {
        let (z, residual) = if is_pipelined {
            let mut solver = pipelined::Solver::new(world, &a, &x, class.order)?;
            for _ in 0..STEPS {
                solver.step()?;
            }
            solver.finish()?
        } else {
            conjugate_gradient(world, &a, &x, class.order)?
        };
        zeta = class.shift + 1.0 / dot(world, &x, &z)?;
        let norm = dot(world, &z, &z)?.sqrt();
        x = z.iter().map(|z| z / norm).collect();
        if rank == 0 {
            println!("  round {round:2} of {ROUNDS}: zeta {zeta:.13}, residual {residual:.1e}");
        }
    }

    let error = ((zeta - class.zeta) / class.zeta).abs();
    if error.is_nan() || error > TOLERANCE {
        return Err(format!("zeta is {zeta}, but NASA's value is {}", class.zeta).into());
    }
    if rank == 0 {
        // `{zeta}` prints as many digits as it takes to tell the value from its neighbours.
        println!("  zeta = {zeta} matches NASA's {} (relative error {error:.0e})", class.zeta);
        println!("  solved in {:.2?}", start.elapsed());
    }
    Ok(())
}

/// This rank's band of a `z` with `A z` close to `x`, and the norm of the residual.
fn conjugate_gradient<T: Transport>(
    world: &World<T>,
    a: &Band,
    x: &[f64],
    order: usize,
) -> spmd::Result<(Vec<f64>, f64)> {
    let (mut z, mut r, mut p) = (vec![0.0; x.len()], x.to_vec(), x.to_vec());
    let (mut whole_p, rows) = (vec![0.0; order], world.share(order));
    let mut rho = dot(world, &r, &r)?;
    for _ in 0..STEPS {
        whole_p[rows.clone()].copy_from_slice(&p);
        world.all_gather_in_place(&mut whole_p)?;
        let q = a.times(&whole_p);
        let alpha = rho / dot(world, &p, &q)?;
        for i in 0..x.len() {
            z[i] += alpha * p[i];
            r[i] -= alpha * q[i];
        }
        let next_rho = dot(world, &r, &r)?;
        for i in 0..x.len() {
            p[i] = r[i] + next_rho / rho * p[i];
        }
        rho = next_rho;
    }
    Ok((z, rho.sqrt()))
}

fn dot<T: Transport>(world: &World<T>, a: &[f64], b: &[f64]) -> spmd::Result<f64> {
    world.exact_sum(a.iter().zip(b).map(|(a, b)| a * b))
}
