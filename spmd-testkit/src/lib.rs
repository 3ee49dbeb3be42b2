//! A conformance suite for spmd transports, and seeded simulation for spmd programs.
