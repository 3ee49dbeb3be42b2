//! Which ranks each host gets, from `-n`, `--hosts` and `--hostfile`.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::ops::Range;
use std::path::Path;

use super::args::{Args, MAX_RANKS, rank_count};

/// The longest host file. PBS writes a line for each core, and this has room for a million.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A host, and its ranks. Neither name can be taken for an option or hold a shell's syntax.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) user: Option<String>,
    pub(super) name: String,
    pub(super) ranks: Range<usize>,
}

impl Place {
    pub(super) fn is_local(&self) -> bool {
        self.user.is_none() && self.name.eq_ignore_ascii_case("localhost")
    }
}

/// Shows the host as ssh takes it.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.user {
            Some(user) => write!(f, "{user}@{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// The hosts that get ranks, in the order of their ranks. There is at least one.
pub(super) fn read(args: &Args) -> Result<Vec<Place>, String> {
    let entries = match &args.hostfile {
        Some(path) => read_file(path).map_err(|why| format!("{}: {why}", path.display()))?,
        None => parse_list(args.hosts.as_deref().unwrap_or("localhost"))?,
    };
    divide(entries, args.ranks)
}

/// One mention of a host.
struct Entry {
    user: Option<String>,
    name: String,
    slots: Option<usize>,
}

fn parse_list(list: &str) -> Result<Vec<Entry>, String> {
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    let parse = |item| parse_host(item).map_err(|why| format!("--hosts has {item:?}: {why}"));
    let entries: Vec<_> = items.map(parse).collect::<Result<_, _>>()?;
    if entries.is_empty() { Err("--hosts names no host".into()) } else { Ok(entries) }
}

fn read_file(path: &Path) -> Result<Vec<Entry>, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|f| f.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > MAX_FILE_BYTES {
        return Err("it is too long for a host file".into());
    }
    parse_file(&String::from_utf8_lossy(&bytes))
}

fn parse_file(text: &str) -> Result<Vec<Entry>, String> {
    if text.contains('\0') {
        return Err("it is not UTF-8 text; save it as that".into());
    }
    let mut entries = Vec::new();
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let line = line.trim_start_matches('\u{feff}');
        let line = line.split_once('#').map_or(line, |(before, _)| before).trim();
        if !line.is_empty() {
            let shown: String = line.chars().take(80).collect();
            entries.push(
                parse_line(line).map_err(|why| format!("line {number} is {shown:?}: {why}"))?,
            );
        }
    }
    if entries.is_empty() { Err("it names no host".into()) } else { Ok(entries) }
}

/// Reads a host and its `key=value` settings.
fn parse_line(line: &str) -> Result<Entry, String> {
    let spaced = line.replace('=', " = ");
    let words: Vec<_> = spaced.split_whitespace().collect();
    let mut entry = parse_host(words[0])?;
    let mut most = None;
    for setting in words[1..].chunks(3) {
        let &[key, "=", value] = setting else {
            return Err("expected one host on a line, as in `a`, `a:4` or `a slots=4`".into());
        };
        match &*key.to_ascii_lowercase().replace('-', "_") {
            "slots" | "cpu" | "count" | "np" => {
                if entry.slots.replace(rank_count(value)?).is_some() {
                    return Err("it has two numbers of ranks".into());
                }
            }
            "max_slots" | "slots_max" => most = Some(rank_count(value)?),
            "user" | "username" | "user_name" => entry.user = Some(parse_user(value)?),
            "binding" | "ifhn" => log::warn!("{key} has no effect on the host {}", entry.name),
            "port" => return Err("give the port in ssh's configuration, or with --ssh".into()),
            _ => return Err(format!("{key:?} is not known; the number of ranks is `slots`")),
        }
    }
    entry.slots = entry.slots.or(most);
    Ok(entry)
}

/// Reads `user@name:count`, of which only the name is needed.
fn parse_host(text: &str) -> Result<Entry, String> {
    let (user, rest) = match text.rsplit_once('@') {
        Some((user, rest)) => (Some(parse_user(user)?), rest),
        None => (None, text),
    };
    let (name, slots) = match rest.rsplit_once(':') {
        Some((name, count)) if !is_ipv6(rest) && !count.ends_with(']') => {
            (name, Some(rank_count(count)?))
        }
        _ => (rest, None),
    };
    let in_brackets = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    let name = in_brackets.filter(|name| is_ipv6(name)).unwrap_or(name);
    if !is_name(name, "") && !is_ipv6(name) {
        return Err("expected a host's name or address, as in `a`, `user@a:4` or `[::1]:4`".into());
    }
    Ok(Entry { user, name: name.to_owned(), slots })
}

fn parse_user(text: &str) -> Result<String, String> {
    if is_name(text, "@") { Ok(text.to_owned()) } else { Err("that is no user's name".into()) }
}

fn is_name(text: &str, also: &str) -> bool {
    let fits = |c: char| c.is_alphanumeric() || "._-".contains(c) || also.contains(c);
    text.starts_with(|c| c != '-') && text.chars().all(fits)
}

fn is_ipv6(text: &str) -> bool {
    let (address, zone) = text.split_once('%').unwrap_or((text, "0"));
    address.parse::<Ipv6Addr>().is_ok() && is_name(zone, "")
}

/// If any host has a count, they are filled in order. Otherwise they share `wanted` evenly.
fn divide(entries: Vec<Entry>, wanted: Option<usize>) -> Result<Vec<Place>, String> {
    let hosts = merge(entries)?;
    let has_counts = hosts.iter().any(|host| host.slots.is_some());
    let slots = hosts.iter().map(|host| host.slots.unwrap_or(1)).sum();
    let size = wanted.unwrap_or(slots);
    if size > MAX_RANKS {
        return Err(format!("the hosts have {size} ranks; choose at most {MAX_RANKS} with -n"));
    }
    if size > slots && has_counts {
        return Err(format!("-n asks for {size} ranks, but the hosts' counts add up to {slots}"));
    }
    let (mut places, mut next) = (Vec::new(), 0);
    for (hosts_left, Entry { user, name, slots }) in (1..=hosts.len()).rev().zip(hosts) {
        let count =
            if has_counts { slots.unwrap_or(1) } else { (size - next).div_ceil(hosts_left) };
        let ranks = next..size.min(next + count);
        next = ranks.end;
        if !ranks.is_empty() {
            places.push(Place { user, name, ranks });
        }
    }
    Ok(places)
}

/// Gives each host one entry. A host that is repeated has the sum of its counts.
fn merge(entries: Vec<Entry>) -> Result<Vec<Entry>, String> {
    let mut hosts = Vec::<Entry>::new();
    for entry in entries {
        let is_same = |host: &&mut Entry| {
            host.name.eq_ignore_ascii_case(&entry.name) && host.user == entry.user
        };
        if let Some(host) = hosts.iter_mut().rev().find(is_same) {
            host.slots = Some(host.slots.unwrap_or(1) + entry.slots.unwrap_or(1));
        } else if hosts.len() < MAX_RANKS {
            hosts.push(entry);
        } else {
            return Err(format!("there are more than {MAX_RANKS} hosts"));
        }
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(entries: Result<Vec<Entry>, String>, wanted: Option<usize>) -> String {
        let show = |place: &Place| format!("{place} {:?}", place.ranks);
        match entries.and_then(|entries| divide(entries, wanted)) {
            Ok(places) => places.iter().map(show).collect::<Vec<_>>().join(", "),
            Err(why) => why,
        }
    }

    #[test]
    fn ranks_are_consecutive_on_each_host() {
        let cases = [
            ("a:4,user@b:2", None, "a 0..4, user@b 4..6"),
            (" a , b, ", None, "a 0..1, b 1..2"),
            ("a,b,c", Some(8), "a 0..3, b 3..6, c 6..8"),
            ("a,b,c", Some(2), "a 0..1, b 1..2"),
            ("a:4,b:4,c:4", Some(5), "a 0..4, b 4..5"),
            ("a,b:5,c", Some(4), "a 0..1, b 1..4"),
            ("a,b,A", None, "a 0..2, b 2..3"),
            ("[::1]:2,me@fe80::1%eth0,[::2]", None, "::1 0..2, me@fe80::1%eth0 2..3, ::2 3..4"),
            ("a,a,b", Some(4), "-n asks for 4 ranks, but the hosts' counts add up to 3"),
            ("a:4096,b", None, "the hosts have 4097 ranks; choose at most 4096 with -n"),
        ];
        for (list, wanted, expected) in cases {
            assert_eq!(shown(parse_list(list), wanted), expected);
        }
    }

    #[test]
    fn no_name_is_an_option_or_has_a_shells_syntax() {
        let names =
            "-v|-oProxyCommand=x|-l@a|u@-v|a;b|$(a)|a b|`a`|a'|@a|u@|:4|a:|a:0|a:x|[a]|::1%$a";
        for list in names.split('|').chain(["", ","]) {
            assert!(parse_list(list).is_err(), "{list}");
        }
    }

    #[test]
    fn host_files_work_as_people_have_them() {
        let files = [
            "# Open MPI\na slots=2 max_slots=8\n\nb slots=1 # old\n",
            "a\tSlots = 2\r\nb max-slots=1",
            "\u{feff}a:2 binding=user:0,1\r\n\r\n  b:1\r\n",
            "a\na\nb\n",
            "a\rb\ra\r",
            "a np=2\nb\n",
        ];
        for file in files {
            assert_eq!(shown(parse_file(file), None), "a 0..2, b 2..3", "{file:?}");
        }
        assert_eq!(shown(parse_file("a:2 user=me"), None), "me@a 0..2");
    }

    #[test]
    fn a_line_that_makes_no_sense_is_named() {
        let lines = "a b|a 4|a slots|a slots=|a slots=0|a:2 slots=2|a gpus=1|=|-v|a,b|a user=-v";
        for line in lines.split('|') {
            let error = shown(parse_file(&format!("# first\r\n\r\n{line}\r\n")), None);
            assert!(error.starts_with(&format!("line 3 is {line:?}: ")), "{error}");
        }
        assert_eq!(shown(parse_file("# none\n"), None), "it names no host");
    }
}
