//! `spmd run`, with shell scripts and with programs that use the library.
#![cfg(unix)]

mod blame;
mod by_hand;
mod endings;
mod membership;
#[cfg(target_os = "linux")]
mod process;
mod profile;
mod rejoin;
mod restarts;
mod streams;
#[path = "../support/mod.rs"]
mod support;

/// This process's rank, for a program that has no world at hand.
fn own_rank() -> usize {
    std::env::var("SPMD_RANK").unwrap().parse().unwrap()
}

/// A script's background job ignores SIGINT, and a job under `nohup` ignores SIGHUP. Each passes that
/// on to the commands that it starts. A handler is not passed on.
fn let_commands_be_interrupted() {
    for signal in [libc::SIGINT, libc::SIGHUP] {
        let always = std::sync::Arc::new(true.into());
        signal_hook::flag::register_conditional_default(signal, always).unwrap();
    }
}
