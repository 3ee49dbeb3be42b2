//! Edits a small crate, and checks what the comparison makes of each edit.

use std::process::Command;

use super::*;

const RELEASED: &str = "
    mod inner {
        pub struct World<T>(T, u8);
        pub struct Status(u8);
        impl<T> World<T> { pub fn rank(&self) -> usize { 0 } }
        impl<T> World<T> { pub fn probe(&self, tag: u32) -> Status { Status(0) } }
        impl super::Link for Status { fn send(&self) {} fn close(&self) {} }
    }
    pub use inner::{Status, World};
    pub mod op { pub struct Sum; }
    pub trait Link { fn send(&self); fn close(&self) { /* default */ } }
    pub enum Closed { A }
    #[non_exhaustive] pub enum Open { B }
    pub fn run(_: Status) {}
    #[cfg(all_features)] pub fn extra() {}
";

#[test]
fn breaks_are_caught() {
    for (from, to, lost) in [
        ("pub fn rank", "fn rank", "World<T>::rank"),
        ("tag: u32", "tag: u64", "World<T>::probe"),
        ("impl<T> World<T> { pub fn rank", "impl<T: Copy> World<T> { pub fn rank", "rank"),
        ("(T, u8)", "(T, std::sync::MutexGuard<'static, u8>)", "Send for"),
        ("(T, u8)", "(T, std::sync::mpsc::Receiver<u8>)", "Sync for"),
        ("(T, u8)", "(T, Box<dyn Send + Sync>)", "RefUnwindSafe for"),
        ("pub mod op { pub struct Sum; }", "pub mod op {} pub struct Sum;", "op::Sum"),
        ("pub struct Sum;", "pub struct Sum { private: u8 }", "Sum is a unit struct"),
        ("{ /* default */ }", ";", "Link requires exactly"),
        ("fn send(&self);", "fn send(&self); fn all<T>(&self) {}", "Link can be dyn"),
        ("{ A }", "{ A, C }", "Closed has exactly"),
        ("pub fn run", "#[cfg(all_features)] pub fn run", "run"),
    ] {
        let (broken, _) = after(from, to);
        assert!(broken.iter().any(|line| line.contains(lost)), "{to}: {broken:?}");
    }
}

#[test]
fn additions_are_seen_and_break_nothing() {
    for (from, to, new) in [
        ("pub fn rank", "pub fn size(&self) {} pub fn rank", "size"),
        ("fn send(&self);", "fn send(&self); fn host(&self) {}", "host"),
        ("pub fn run", "impl<T> Unpin for World<T> {} pub fn run", "Unpin for"),
        ("{ B }", "{ B, C }", "Open::C"),
        ("#[cfg(all_features)]", "", "extra"),
    ] {
        let (broken, added) = after(from, to);
        assert!(
            broken.is_empty() && added.iter().any(|line| line.contains(new)),
            "{to}: {broken:?}"
        );
    }
}

#[test]
fn what_programs_cannot_see_changes_nothing() {
    for (from, to) in [
        ("inner", "moved"),
        ("pub struct Sum;", "mod sum { pub struct Sum; } pub use sum::Sum;"),
        ("(T, u8)", "(T, u8, u16)"),
        ("tag: u32", "label: u32"),
        (" fn close(&self) {} }", " }"),
        ("pub fn run", "impl Drop for Status { fn drop(&mut self) {} } pub fn run"),
    ] {
        assert_eq!(after(from, to), (vec![], vec![]), "{to}");
    }
}

#[test]
fn an_item_that_moves_to_a_part_keeps_its_lines_and_the_rest_of_the_part_is_hidden() {
    let lines = |text: &str| BTreeSet::from_iter(text.lines().map(str::to_owned));
    let items = "pub struct Reader<'a>(&'a u8); impl Reader<'_> { pub fn get(&self) {} }
        pub fn escape(_: Reader<'_>) {}";
    let part = list(&format!("{items} pub struct ReaderState; pub fn hidden(_: Reader<'_>) {{}}"));
    let facade = "pub mod sample\npub mod sample::codec\n\
        pub use sample::codec::Reader\npub use sample::codec::escape";
    let inlined =
        parts::inline(lines(facade), "sample", &lines(&part.replace("sample", "part")), "part");
    assert_eq!(inlined.unwrap(), lines(&list(&format!("pub mod codec {{ {items} }}"))));
}

/// The lines that an edit loses and adds.
fn after(from: &str, to: &str) -> (Vec<String>, Vec<String>) {
    static BEFORE: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| list(RELEASED));
    assert!(RELEASED.contains(from), "{from}");
    let current = list(&RELEASED.replace(from, to));
    let (lost, added) = compare(&BEFORE, &current);
    let owned = |lines: Vec<&str>| lines.into_iter().map(str::to_owned).collect();
    (owned(lost), owned(added))
}

fn list(source: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("sample.rs"), source).unwrap();
    let [default, all] = ["default_features", "all_features"].map(|features| {
        let status = Command::new("rustdoc")
            .current_dir(&folder)
            .env("RUSTC_BOOTSTRAP", "1")
            .args(["sample.rs", "--edition=2024", "-Zunstable-options", "--output-format=json"])
            .args(["-Awarnings", "--cfg", features])
            .status();
        assert!(status.unwrap().success(), "{source}");
        listing::of(&folder.path().join("doc/sample.json")).unwrap().1
    });
    merge(&default, &all)
}
