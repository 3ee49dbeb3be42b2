//! A job whose ranks the test starts itself.

use std::net::TcpListener;
use std::process::Stdio;

use crate::support::{Running, command};

pub(crate) struct ByHand {
    size: usize,
    address: String,
    program: Vec<String>,
}

impl ByHand {
    pub(crate) fn new(size: usize, program: Vec<String>) -> Self {
        // On Linux all of 127/8 is loopback, and other tests draw their ports on 127.0.0.1.
        let host = if cfg!(target_os = "linux") { "127.0.0.28" } else { "127.0.0.1" };
        let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string();
        Self { size, address, program }
    }

    pub(crate) fn start(&self, rank: usize, settings: &[(&str, &str)]) -> Running {
        let mut process = command(&self.program[0]);
        process.args(&self.program[1..]).envs(settings.iter().copied()).stdin(Stdio::piped());
        process.env("SPMD_RANK", rank.to_string()).env("SPMD_SIZE", self.size.to_string());
        Running::start(process.env("SPMD_ADDR", &self.address).env("SPMD_SECRET", &self.address))
    }
}
