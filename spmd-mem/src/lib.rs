//! The in-process backend of spmd: one thread per rank.
