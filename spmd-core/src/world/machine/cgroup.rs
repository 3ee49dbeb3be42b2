//! The CPU limits of this process's cgroup, and of the cgroups above it.
//!
//! The standard library finds the lowest limit, but not which other processes it is shared with.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq)]
pub(super) struct Limit {
    /// The inode of the cgroup's folder, which is the same in every container that can see it.
    pub(super) cgroup: u64,
    /// How many cores' worth of time the cgroup's processes get together.
    pub(super) cores: f64,
}

/// There are none on other systems than Linux.
pub(super) fn limits() -> Vec<Limit> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    limits_given(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
}

fn limits_given(memberships: &str, mounts: &str) -> Vec<Limit> {
    let Some((mount_point, path)) = mounts.lines().find_map(|mount| locate(memberships, mount))
    else {
        return Vec::new();
    };
    let limit = |folder: PathBuf| Some(Limit { cores: cores(&folder)?, cgroup: inode(&folder)? });
    path.ancestors().filter_map(|path| limit(mount_point.join(path))).collect()
}

/// If this line of `mountinfo` shows the process's CPU cgroup: the mount point, and the path below.
fn locate<'a>(memberships: &'a str, mount: &'a str) -> Option<(&'a Path, &'a Path)> {
    let has_cpu = |list: &str| list.split(',').any(|controller| controller == "cpu");
    // A membership reads `NUMBER:CONTROLLERS:PATH`, with no controllers in version 2 of cgroups.
    let mut entries =
        memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (before, after) = mount.split_once(" - ")?;
    let (_, path) = match entries.clone().find(|(controllers, _)| has_cpu(controllers)) {
        Some(entry) if after.starts_with("cgroup ") && has_cpu(after.rsplit(' ').next()?) => entry,
        None if after.starts_with("cgroup2 ") => entries.find(|(list, _)| list.is_empty())?,
        _ => return None,
    };
    let mut fields = before.split(' ').skip(3).map(Path::new);
    let (root, mount_point) = (fields.next()?, fields.next()?);
    Some((mount_point, Path::new(path).strip_prefix(root).ok()?))
}

/// No limit is written as `max` in version 2 and as `-1` in version 1, and neither is a `u64`.
fn cores(folder: &Path) -> Option<f64> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    let version_1 = || Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?);
    let text = read("cpu.max").or_else(version_1)?;
    let mut microseconds = text.split_whitespace().map(|word| word.parse::<u64>().ok());
    Some(microseconds.next()?? as f64 / microseconds.next()?? as f64)
}

#[cfg(unix)]
fn inode(folder: &Path) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(&fs::metadata(folder).ok()?))
}

#[cfg(not(unix))]
fn inode(_: &Path) -> Option<u64> {
    None
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// The limits in a tree of these files. `@` in `mounts` stands for the top of the tree.
    fn found(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> Vec<f64> {
        let top = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let limits = limits_given(memberships, &mounts.replace('@', top.path().to_str().unwrap()));
        assert!(limits.windows(2).all(|pair| pair[0].cgroup != pair[1].cgroup));
        limits.iter().map(|limit| limit.cores).collect()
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
