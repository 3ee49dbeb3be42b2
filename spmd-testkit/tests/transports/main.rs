//! The suite passes plain transports that a stranger might write, and catches broken ones.

#![forbid(unsafe_code)]

mod broken;
mod channel;
mod recovery;
mod ring;
#[cfg(unix)]
mod socket;

mod over_channels {
    spmd_testkit::conformance!(crate::channel::connect);
}

mod over_rings {
    spmd_testkit::conformance!(|size| crate::ring::connect(crate::ring::Flaw::None, size));
}

#[cfg(unix)]
mod over_unix_sockets {
    spmd_testkit::conformance!(crate::socket::connect);
}
