//! An empty library, through which `spmd-manual` turns on the features of the examples.
