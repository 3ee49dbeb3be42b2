//! The engine on threads, as a program sees it.

#![forbid(unsafe_code)]

mod bad_input;
mod clock;
mod diagnosis;
mod elements;
mod exact_sum;
mod failure;
mod groups;
mod launch;
mod limits;
mod messages;
mod mismatch;
mod reference;
mod support;
mod traffic;
mod values;
mod watchdog;

mod conformance {
    spmd_testkit::conformance!(|size| spmd_mem::connect(size).unwrap());
}

mod conformance_when_boxed {
    fn boxed(size: usize) -> Vec<Box<dyn spmd_core::Transport>> {
        spmd_mem::connect(size).unwrap().into_iter().map(|mem| Box::new(mem) as _).collect()
    }

    spmd_testkit::conformance!(boxed);
}
