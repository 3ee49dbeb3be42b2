//! Slurm's compressed lists of hosts, such as `n[08-10,15],gpu3` or `r[1-2]n[01-02]`.

/// The first host of a list. Nothing is expanded, so a list of any length costs nothing.
pub(crate) fn first_host(list: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "a list of hosts such as n[08-10,15],gpu3";

    let mut host = String::new();
    let mut rest = list;
    loop {
        let plain = rest.find([',', '[']).unwrap_or(rest.len());
        host += &rest[..plain];
        let Some(bracketed) = rest[plain..].strip_prefix('[') else { break };
        let (ranges, after) = bracketed.split_once(']').ok_or(EXPECTED)?;
        let first = &ranges[..ranges.find([',', '-']).unwrap_or(ranges.len())];
        if first.is_empty() || !first.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(EXPECTED);
        }
        host += first;
        rest = after;
    }
    let fits = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
    if host.is_empty() || !host.chars().all(fits) {
        return Err(EXPECTED);
    }
    Ok(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_first_host() {
        let cases = [
            ("n1", "n1"),
            ("gpu3,n[1-2]", "gpu3"),
            ("n[08-10,15],gpu3", "n08"),
            ("n[15,08-10]", "n15"),
            ("r[1-2]n[01-02]", "r1n01"),
            ("node-[007]-ib.site,x", "node-007-ib.site"),
            ("n[1-99999999999999999999]", "n1"),
        ];
        for (list, host) in cases {
            assert_eq!(first_host(list).as_deref(), Ok(host));
        }
    }

    #[test]
    fn refuses_nonsense() {
        for list in ["", ",n1", "n[1-2", "n[]", "n[-2]", "n[a-b]", "n]1", "n[[1]]", "(null)", "é"]
        {
            assert!(first_host(list).is_err(), "{list}");
        }
    }
}
