//! The limits of this process's cgroup, and of the cgroups above it. Only Linux has any.
//!
//! The standard library finds the lowest CPU limit, but not which other processes share it.

use std::path::{Path, PathBuf};

use crate::files;

#[derive(Debug, PartialEq)]
pub(super) struct Limit {
    /// The inode of the cgroup's folder, which is the same in every container that can see it.
    pub(super) cgroup: u64,
    /// How many cores' worth of time the cgroup's processes get together.
    pub(super) cores: f64,
}

pub(super) fn cpu_limits() -> Vec<Limit> {
    folders("cpu", Path::new("/proc/self")).iter().filter_map(|folder| cpu_limit(folder)).collect()
}

/// The lowest limit, in bytes.
pub(super) fn memory_limit() -> Option<u64> {
    folders("memory", Path::new("/proc/self")).iter().filter_map(|folder| bytes(folder)).min()
}

/// The cgroups in which that controller has the process, from the innermost out.
fn folders(controller: &str, process: &Path) -> Vec<PathBuf> {
    let read = |name| files::read(process.join(name)).unwrap_or_default();
    let (memberships, mounts) = (read("cgroup"), read("mountinfo"));
    match mounts.lines().find_map(|mount| locate(controller, &memberships, mount)) {
        Some((top, path)) => path.ancestors().map(|path| top.join(path)).collect(),
        None => Vec::new(),
    }
}

/// If this line of `mountinfo` shows the process's cgroup: the mount point, and the path below it.
fn locate<'a>(controller: &str, memberships: &'a str, mount: &str) -> Option<(PathBuf, &'a Path)> {
    let has_it = |list: &str| list.split(',').any(|listed| listed == controller);
    // A membership reads `NUMBER:CONTROLLERS:PATH`, with no controllers in version 2 of cgroups.
    let mut entries =
        memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (before, after) = mount.split_once(" - ")?;
    let (_, path) = match entries.clone().find(|(controllers, _)| has_it(controllers)) {
        Some(entry) if after.starts_with("cgroup ") && has_it(after.rsplit(' ').next()?) => entry,
        None if after.starts_with("cgroup2 ") => entries.find(|(list, _)| list.is_empty())?,
        _ => return None,
    };
    let mut fields = before.split(' ').skip(3).map(unescape);
    let (root, mount_point) = (fields.next()?, fields.next()?);
    Some((mount_point, Path::new(path).strip_prefix(root).ok()?))
}

/// `mountinfo` writes these characters of a path in octal. Systemd's names often have backslashes.
fn unescape(path: &str) -> PathBuf {
    let path = path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n");
    path.replace(r"\134", "\\").into()
}

fn cpu_limit(folder: &Path) -> Option<Limit> {
    Some(Limit { cores: cores(folder)?, cgroup: inode(folder)? })
}

/// No limit is written as `max` in version 2, and as a huge number in version 1.
fn bytes(folder: &Path) -> Option<u64> {
    let read = |name| files::read(folder.join(name));
    read("memory.max").or_else(|| read("memory.limit_in_bytes"))?.trim().parse().ok()
}

/// No limit is written as `max` in version 2 and as `-1` in version 1, and neither is a `u64`.
fn cores(folder: &Path) -> Option<f64> {
    let read = |name| files::read(folder.join(name));
    let version_1 = || Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?);
    let text = read("cpu.max").or_else(version_1)?;
    let mut microseconds = text.split_whitespace().map(|word| word.parse::<u64>().ok());
    Some(microseconds.next()?? as f64 / microseconds.next()?? as f64)
}

#[cfg(unix)]
fn inode(folder: &Path) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(&std::fs::metadata(folder).ok()?))
}

#[cfg(not(unix))]
fn inode(_: &Path) -> Option<u64> {
    None
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;

    use super::*;

    /// A tree of these files, whose top also stands for the process's folder in `/proc`. `@` in
    /// `mounts` stands for that top. One mount has a name that is not UTF-8.
    fn tree(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> tempfile::TempDir {
        let top = tempfile::tempdir().unwrap();
        for (name, text) in files.iter().chain(&[("cgroup", memberships)]) {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let mounts = mounts.replace('@', top.path().to_str().unwrap());
        let latin_1 = b"9 0 8:2 / /media/cl\xe9 rw - vfat /dev/sdb rw\n";
        fs::write(top.path().join("mountinfo"), [latin_1, mounts.as_bytes()].concat()).unwrap();
        top
    }

    /// The CPU limits in such a tree.
    fn found(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> Vec<f64> {
        let top = tree(memberships, mounts, files);
        let limits = Vec::from_iter(folders("cpu", top.path()).iter().filter_map(|f| cpu_limit(f)));
        assert!(limits.windows(2).all(|pair| pair[0].cgroup != pair[1].cgroup));
        limits.iter().map(|limit| limit.cores).collect()
    }

    #[test]
    fn paths_may_have_spaces_and_backslashes() {
        let mounts = r"1 0 0:2 /my\134x2djob @/c\040groups rw - cgroup2 none rw";
        let files = [("c groups/step/cpu.max", "200000 100000")];
        assert_eq!(found(r"0::/my\x2djob/step", mounts, &files), [2.0]);
    }

    #[test]
    fn memory_limits_are_found_in_both_versions() {
        let mounts =
            "1 0 0:1 / @/v1 rw - cgroup none rw,memory\n2 0 0:2 / @/v2 rw - cgroup2 none rw";
        let files = [
            ("v1/job/memory.limit_in_bytes", "1000"),
            ("v2/job/memory.max", "2000"),
            ("v2/job/step/memory.max", "max"),
        ];
        for (memberships, limit) in [("4:memory:/job/step\n0::/", 1000), ("0::/job/step", 2000)] {
            let top = tree(memberships, mounts, &files);
            let limits = folders("memory", top.path()).into_iter().filter_map(|f| bytes(&f));
            assert_eq!(Vec::from_iter(limits), [limit]);
        }
    }

    #[test]
    fn version_2_has_a_limit_at_any_level() {
        let mounts = "1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:2 / @ rw shared:9 - cgroup2 none rw";
        let files = [
            ("job/cpu.max", "800000 100000"),
            ("job/step/cpu.max", "max 100000"),
            ("job/step/task/cpu.max", "125000 50000"),
        ];
        assert_eq!(found("0::/job/step/task\n", mounts, &files), [2.5, 8.0]);
        assert_eq!(found("0::/\n", mounts, &files), []);
    }

    #[test]
    fn version_1_is_found_beside_other_hierarchies_and_inside_a_container() {
        let memberships = "3:cpuset:/\n2:cpu,cpuacct:/docker/1/inner\n0::/\n";
        let mounts = "1 0 0:1 / @/unified rw - cgroup2 cgroup2 rw\n\
            2 0 0:2 / @/cpuset rw - cgroup cgroup rw,cpuset\n\
            3 0 0:3 /docker/1 @/cpu rw - cgroup cgroup rw,cpu,cpuacct";
        let files = [
            ("cpu/cpu.cfs_quota_us", "300000"),
            ("cpu/cpu.cfs_period_us", "100000"),
            ("cpu/inner/cpu.cfs_quota_us", "-1"),
            ("cpu/inner/cpu.cfs_period_us", "100000"),
        ];
        assert_eq!(found(memberships, mounts, &files), [3.0]);
        assert_eq!(found("", "", &files), []);
    }
}
