//! Slurm's compressed lists of hosts, such as `n[08-10,15],gpu3` or `r[1-2]n[01-02]`.

const EXPECTED: &str = "a list of hosts such as n[08-10,15],gpu3";

/// The most hosts that a list is expanded to. A world has no more ranks than this.
const MAX_HOSTS: usize = 65_536;

/// The longest name that DNS allows.
const MAX_NAME_BYTES: usize = 253;

/// The hosts of a list, in its order. There is at least one.
pub(crate) fn hosts(list: &str) -> Result<Vec<String>, &'static str> {
    let mut in_brackets = false;
    let patterns = list.split(|c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == ',' && !in_brackets
    });
    let mut hosts = Vec::new();
    for pattern in patterns {
        if hosts.len() < MAX_HOSTS {
            hosts.extend(expand(pattern, MAX_HOSTS - hosts.len())?);
        }
    }
    let fits = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
    let sound = hosts.iter().all(|host| !host.is_empty() && host.chars().all(fits));
    if sound { Ok(hosts) } else { Err(EXPECTED) }
}

/// The first `limit` names that match a pattern such as `r[1-2]n[01-02]`.
fn expand(pattern: &str, limit: usize) -> Result<Vec<String>, &'static str> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while !rest.is_empty() {
        let parts;
        (parts, rest) = match rest.strip_prefix('[') {
            Some(bracketed) => {
                let (ranges, after) = bracketed.split_once(']').ok_or(EXPECTED)?;
                (numbers(ranges, limit).ok_or(EXPECTED)?, after)
            }
            None => {
                let (plain, after) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
                (vec![plain.to_owned()], after)
            }
        };
        if parts.iter().any(|part| names[0].len() + part.len() > MAX_NAME_BYTES) {
            return Err(EXPECTED);
        }
        let pairs = names.iter().flat_map(|name| parts.iter().map(move |part| (name, part)));
        names = pairs.take(limit).map(|(name, part)| format!("{name}{part}")).collect();
    }
    Ok(names)
}

/// The first `limit` numbers of ranges such as `08-10,15`, with their leading zeros.
fn numbers(ranges: &str, limit: usize) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, first, last) = (first.len(), first.parse::<u128>().ok()?, last.parse().ok()?);
        if first > last || width > MAX_NAME_BYTES {
            return None;
        }
        let room = limit - numbers.len();
        numbers.extend((first..=last).take(room).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_a_list_in_its_order() {
        let cases = [
            ("n1", "n1"),
            ("gpu3,n[1-2]", "gpu3 n1 n2"),
            ("n[08-10,15],gpu3", "n08 n09 n10 n15 gpu3"),
            ("n[15,9-10]", "n15 n9 n10"),
            ("r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02"),
            ("node-[007]-ib.site,x", "node-007-ib.site x"),
        ];
        for (list, expected) in cases {
            assert_eq!(hosts(list).unwrap().join(" "), expected);
        }
    }

    #[test]
    fn an_enormous_list_is_cut_short() {
        let hosts = hosts("r[1-9999]n[1-99999999999999999999],x").unwrap();
        assert_eq!((hosts.len(), &*hosts[0]), (MAX_HOSTS, "r1n1"));
    }

    #[test]
    fn refuses_nonsense() {
        let lists = [
            "", ",n1", "n[1-2", "n[]", "n[-2]", "n[2-1]", "n[a-b]", "n]1", "n[[1]]", "(null)", "é",
        ];
        for list in lists {
            assert!(hosts(list).is_err(), "{list}");
        }
    }
}
