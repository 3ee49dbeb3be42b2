//! Lists what a crate re-exports from its internal parts as if the crate itself defined it.
//!
//! Programs name such an item only through the crate, so moving it there changes no promise, and
//! the rest of a part is not public.

use std::collections::BTreeSet;

use regex_lite::Regex;

use crate::Result;

type Listing = BTreeSet<String>;

/// Replaces each `pub use` of an item of the crate `part_name` by that item's own lines.
pub fn inline(listing: Listing, name: &str, part: &Listing, part_name: &str) -> Result<Listing> {
    let mut lines = Listing::new();
    for line in listing {
        let inlined = match line.strip_prefix("pub use ") {
            Some(path) => lines_of(path, part, part_name)?,
            None => Vec::new(),
        };
        lines.extend(if inlined.is_empty() { vec![line] } else { inlined });
    }
    let (from, to) = (format!("{part_name}::"), format!("{name}::"));
    Ok(lines.iter().map(|line| line.replace(&from, &to)).collect())
}

/// The lines of the part's item that is re-exported at `path`, if it has one of that name.
fn lines_of(path: &str, part: &Listing, part_name: &str) -> Result<Vec<String>> {
    let item = format!("{part_name}::{}", path.rsplit("::").next().unwrap_or(path));
    let declares = Regex::new(&format!(r"^(pub \w+ ){item}(\(|(<[^>]*>)?( |$))"))?;
    let describes = Regex::new(&format!(r"^(pub (\w+ )*|impl.* for |){item}\b"))?;
    let lines = part.iter().filter(|line| describes.is_match(line));
    Ok(lines.map(|line| declares.replace(line, format!("${{1}}{path}${{2}}")).into()).collect())
}
