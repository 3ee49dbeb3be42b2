//! The transport between threads. The engine's own tests, in `spmd-core`, run on it too.

#![forbid(unsafe_code)]

mod conformance {
    spmd_testkit::conformance!(|size| spmd_mem::connect(size).unwrap());
}

mod conformance_when_boxed {
    fn boxed(size: usize) -> Vec<Box<dyn spmd_core::Transport>> {
        spmd_mem::connect(size).unwrap().into_iter().map(|mem| Box::new(mem) as _).collect()
    }

    spmd_testkit::conformance!(boxed);
}
