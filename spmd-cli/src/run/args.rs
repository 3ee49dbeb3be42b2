//! The command line of `spmd run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use spmd::transport::FOREVER;

/// Each rank costs the launcher three threads and two descriptors. A larger count is a typing
/// mistake, which had better not fill the process table.
pub(super) const MAX_RANKS: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many ranks to start
    #[arg(short = 'n', value_name = "N", value_parser = rank_count, allow_negative_numbers = true)]
    #[arg(required_unless_present_any = ["hosts", "hostfile"])]
    pub(super) ranks: Option<usize>,

    /// The hosts to reach with ssh, and the ranks on each, as in a:4,user@b:4
    #[arg(long, value_name = "LIST")]
    pub(super) hosts: Option<String>,

    /// The same from a file of Open MPI, MPICH or PBS
    #[arg(long, value_name = "FILE", conflicts_with = "hosts")]
    pub(super) hostfile: Option<PathBuf>,

    /// What to use in place of ssh, with its options
    #[arg(long, value_name = "COMMAND", default_value = "ssh", value_parser = command_line)]
    pub(super) ssh: CommandLine,

    /// Send this command and the program to each host, and remove them afterwards
    #[arg(long)]
    pub(super) copy: bool,

    /// Pass this variable to other hosts, besides SPMD_*, RUST_LOG and RUST_BACKTRACE
    #[arg(short = 'x', value_name = "NAME[=VALUE]", value_parser = export)]
    pub(super) exports: Vec<Export>,

    /// Start each line of output with its rank, as in "[3] "
    #[arg(long)]
    pub(super) prefix: bool,

    /// Let the ranks write straight to this command's own streams, for binary data or progress bars
    #[arg(long, conflicts_with = "prefix")]
    pub(super) raw: bool,

    /// How long ranks get to end after a failure or a signal, such as 90 (seconds), 90s or 10m
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    #[arg(value_parser = duration, allow_hyphen_values = true)]
    pub(super) grace: Duration,

    /// After a failure, start the whole job again, up to N times; SPMD_RESTART counts from 0
    #[arg(long, value_name = "N", default_value = "0")]
    #[arg(value_parser = restart_count, allow_negative_numbers = true)]
    pub(super) restarts: u64,

    /// Start a rank again that has failed, up to N times in all, for a program that calls spmd::rejoin
    #[arg(long, value_name = "N", default_value = "0")]
    #[arg(value_parser = restart_count, allow_negative_numbers = true)]
    pub(super) respawn: u64,

    /// Leave the other ranks running when one dies, for a program that calls World::recover
    #[arg(long)]
    pub(super) keep_going: bool,

    /// The program, then its arguments, which reach every rank untouched
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,
}

#[derive(Clone)]
pub(super) struct CommandLine {
    pub(super) program: PathBuf,
    pub(super) arguments: Vec<String>,
}

/// A variable for the ranks. With no value, it has the launcher's own.
#[derive(Clone)]
pub(super) struct Export {
    pub(super) name: String,
    pub(super) value: Option<String>,
}

fn command_line(text: &str) -> Result<CommandLine, &'static str> {
    let mut words = shlex::split(text).ok_or("a quotation mark is not closed")?.into_iter();
    let program = words.next().ok_or("expected a command")?.into();
    Ok(CommandLine { program, arguments: words.collect() })
}

fn export(text: &str) -> Result<Export, &'static str> {
    let (name, value) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v.to_owned())));
    if name.is_empty() || name.contains([',', ' ']) {
        return Err("expected the name of one variable; give -x once for each");
    }
    Ok(Export { name: name.to_owned(), value })
}

pub(super) fn rank_count(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.ok_or_else(|| format!("expected a number of ranks from 1 to {MAX_RANKS}"))
}

fn restart_count(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().map_err(|_| "expected a whole number, 0 or more")
}

/// Takes the same forms as `SPMD_TIMEOUT`, and zero. `off` lets the ranks take as long as they like.
pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    // In lower case, `M` cannot mean months.
    let text = text.trim().to_lowercase();
    if matches!(&*text, "off" | "none" | "never") {
        return Ok(FOREVER);
    }
    let zero = if text.starts_with('.') { "0" } else { "" };
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    let duration = humantime::parse_duration(&format!("{zero}{text}{unit}"));
    let duration = duration.ok().filter(|&duration| duration <= FOREVER);
    duration.ok_or("expected a time such as 90 (seconds), 90s or 10m, or else off")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_time_as_people_type_it() {
        let cases = [
            ("0", 0),
            ("90", 90_000),
            (" 90 S ", 90_000),
            ("90 seconds", 90_000),
            ("1.5", 1_500),
            (".25s", 250),
            ("500ms", 500),
            ("10M", 600_000),
            ("10 min", 600_000),
            ("1m30s", 90_000),
            ("2h", 7_200_000),
        ];
        for (typed, milliseconds) in cases {
            assert_eq!(duration(typed), Ok(Duration::from_millis(milliseconds)), "{typed}");
        }
        assert_eq!(duration("OFF"), Ok(FOREVER));
        for typed in
            ["", "-5", "soon", "1,5", "10:00", "1m30", "nan", "inf", "99999999999999999999h"]
        {
            assert!(duration(typed).is_err(), "{typed}");
        }
    }
}
