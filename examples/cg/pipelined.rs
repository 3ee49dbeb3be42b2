//! Pipelined conjugate gradients, after Ghysels and Vanroose. A step needs one reduction in place
//! of two, and that moves while the next product with the matrix is computed.

use spmd::op::{Each, Sum};
use spmd::{Request, Result, Transport, World};

use crate::matrix::Band;

/// One rank's part of a solver for `A z = x`. Each vector is this rank's band of it.
pub(crate) struct Solver<'a, T: Transport> {
    /// A group's collectives run one after another, so the two kinds have a group each.
    for_products: World<T>,
    for_sums: World<T>,
    a: &'a Band,
    whole: Vec<f64>,
    z: Vec<f64>,
    /// The residual, and its product with `A`.
    r: Vec<f64>,
    ar: Vec<f64>,
    /// The direction, and its products with `A` and with `A²`.
    p: Vec<f64>,
    ap: Vec<f64>,
    aap: Vec<f64>,
    /// `r·r` and `Ar·r`, on their way from the end of one step to the middle of the next.
    sums: Option<Request<'static, [f64; 2]>>,
    /// `r·r` and the length of the last step.
    last: Option<(f64, f64)>,
}

impl<'a, T: Transport> Solver<'a, T> {
    /// Collective. `order` is the length of a whole vector.
    pub(crate) fn new(world: &World<T>, a: &'a Band, x: &[f64], order: usize) -> Result<Self> {
        let zeros = || vec![0.0; x.len()];
        let mut solver = Self {
            for_products: world.duplicate()?,
            for_sums: world.duplicate()?,
            a,
            whole: vec![0.0; order],
            z: zeros(),
            r: x.to_vec(),
            ar: x.to_vec(),
            p: zeros(),
            ap: zeros(),
            aap: zeros(),
            sums: None,
            last: None,
        };
        solver.ar = solver.times_ar()?;
        solver.start_sums();
        Ok(solver)
    }

    pub(crate) fn step(&mut self) -> Result<()> {
        let aar = self.times_ar()?;
        let [rho, delta] = self.wait_for_sums()?;
        let (alpha, beta) = match self.last {
            None => (rho / delta, 0.0),
            Some((last_rho, last_alpha)) => {
                let beta = rho / last_rho;
                (rho / (delta - beta * rho / last_alpha), beta)
            }
        };
        for (i, aar) in aar.into_iter().enumerate() {
            self.p[i] = self.r[i] + beta * self.p[i];
            self.ap[i] = self.ar[i] + beta * self.ap[i];
            self.aap[i] = aar + beta * self.aap[i];
            self.z[i] += alpha * self.p[i];
            self.r[i] -= alpha * self.ap[i];
            self.ar[i] -= alpha * self.aap[i];
        }
        self.last = Some((rho, alpha));
        self.start_sums();
        Ok(())
    }

    /// This rank's band of `z`, and the norm of the residual.
    pub(crate) fn finish(mut self) -> Result<(Vec<f64>, f64)> {
        let [rho, _] = self.wait_for_sums()?;
        Ok((self.z, rho.sqrt()))
    }

    /// The product of `A` and `ar`.
    fn times_ar(&mut self) -> Result<Vec<f64>> {
        let rows = self.for_products.share(self.whole.len());
        self.whole[rows].copy_from_slice(&self.ar);
        self.for_products.all_gather_in_place(&mut self.whole)?;
        Ok(self.a.times(&self.whole))
    }

    fn start_sums(&mut self) {
        let dot_r = |v: &[f64]| v.iter().zip(&self.r).map(|(v, r)| v * r).sum::<f64>();
        let ours = [dot_r(&self.r), dot_r(&self.ar)];
        self.sums = Some(self.for_sums.start().all_reduce_scalar(ours, Each(Sum)));
    }

    fn wait_for_sums(&mut self) -> Result<[f64; 2]> {
        self.sums.take().expect("no call follows one that has failed").wait()
    }
}
