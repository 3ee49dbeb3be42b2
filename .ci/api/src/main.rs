//! Lists the public API, and compares a listing with that of the release.
//!
//! Each line of a listing is one promise to programs, so a change is a break exactly if a line of
//! the release goes away.

mod listing;
mod parts;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Ends a line that holds only with a feature which is off by default.
const GATED: &str = " (with a feature)";

fn main() -> Result<ExitCode> {
    let args: Vec<String> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["list", default, all, ref parts @ ..] => {
            let [default, all] = [default, all].map(|json| with_parts(json.as_ref(), parts));
            print!("{}", merge(&default?, &all?));
            Ok(ExitCode::SUCCESS)
        }
        ["compare", released, current] => {
            let (released, current) = (fs::read_to_string(released)?, fs::read_to_string(current)?);
            let (lost, added) = compare(&released, &current);
            added.iter().for_each(|line| println!("added: {line}"));
            lost.iter().for_each(|line| println!("BROKEN: {line}"));
            let total = released.lines().count();
            println!("{} of {total} promises broken, {} added", lost.len(), added.len());
            Ok(if lost.is_empty() && total > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
        _ => Err(
            "usage: list DEFAULT.json ALL-FEATURES.json [PART.json...] | compare RELEASED CURRENT"
                .into(),
        ),
    }
}

fn with_parts(json: &Path, parts: &[&str]) -> Result<BTreeSet<String>> {
    let (name, mut lines) = listing::of(json)?;
    for json in parts {
        let (part_name, part) = listing::of(json.as_ref())?;
        lines = parts::inline(lines, &name, &part, &part_name)?;
    }
    Ok(lines)
}

/// One listing from those of a crate with its default features and with all.
fn merge(default: &BTreeSet<String>, all: &BTreeSet<String>) -> String {
    let line = |line| format!("{line}{}\n", if default.contains(line) { "" } else { GATED });
    all.iter().map(line).collect()
}

/// The lines that were lost and those that were added. A line may stop needing a feature.
fn compare<'a>(released: &'a str, current: &'a str) -> (Vec<&'a str>, Vec<&'a str>) {
    let [old, new] = [released, current].map(|text| text.lines().collect::<BTreeSet<_>>());
    // An item may come out from behind a feature, and an impl may lose its conditions.
    let is_kept = |line: &str| {
        let unconditional = line.split_once(" where ").filter(|_| line.starts_with("impl"));
        new.contains(line.trim_end_matches(GATED))
            || unconditional.is_some_and(|(rest, _)| new.contains(rest))
    };
    let lost = old.difference(&new).filter(|line| !is_kept(line));
    (lost.copied().collect(), new.difference(&old).copied().collect())
}
