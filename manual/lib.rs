//! Runs the code in the manual as tests.

#[cfg(doctest)]
mod pages {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../docs/requests.md")]
    mod requests {}
    #[doc = include_str!("../docs/arrays.md")]
    mod arrays {}
    #[doc = include_str!("../docs/from-mpi.md")]
    mod from_mpi {}
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../docs/recipes.md")]
    mod recipes {}
    #[doc = include_str!("../docs/recovery.md")]
    mod recovery {}
    #[doc = include_str!("../docs/launching.md")]
    mod launching {}
    #[doc = include_str!("../docs/guarantees.md")]
    mod guarantees {}
    #[doc = include_str!("../docs/profiling.md")]
    mod profiling {}
    #[doc = include_str!("../docs/mpi.md")]
    mod mpi {}
    #[doc = include_str!("../docs/transports.md")]
    mod transports {}
}
