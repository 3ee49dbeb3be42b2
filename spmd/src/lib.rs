//! Message passing for Rust programs that run as N ranks, on threads or over TCP.
