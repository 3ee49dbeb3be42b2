//! The protocol engine of spmd: matching, flow control, collectives and failure, over any transport.
