//! The TCP backend of spmd: one process per rank, on any number of machines.
