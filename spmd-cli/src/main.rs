//! The `spmd` command.

fn main() {}
