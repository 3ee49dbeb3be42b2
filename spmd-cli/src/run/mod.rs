//! `spmd run`: starts the ranks of a job on this machine, and sees them out.

use std::ffi::OsString;
use std::process::ExitCode;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) fn main(args: Args) -> ExitCode {
    eprintln!("spmd: this build cannot start {:?}", args.command);
    ExitCode::FAILURE
}
