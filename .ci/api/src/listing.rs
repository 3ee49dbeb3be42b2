//! Turns a crate's rustdoc JSON into lines that depend only on what programs can see.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use regex_lite::{Captures, Regex};
use rustdoc_types::{Attribute, Crate, Id, Item, ItemEnum, StructKind};

use crate::Result;

/// The crate's name and its lines.
pub fn of(json: &Path) -> Result<(String, BTreeSet<String>)> {
    let krate: Crate = serde_json::from_slice(&fs::read(json)?)?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let texts: HashMap<Id, String> = api.items().map(|i| (i.id(), i.to_string())).collect();
    let impls = impls_by_member(&krate);
    let cleaner = Cleaner::new()?;
    let crate_name = name(&krate.index[&krate.root]);

    let mut lines = BTreeSet::new();
    let mut types = HashMap::new();
    for public in api.items() {
        let (item, mut line) = (&krate.index[&public.id()], public.to_string());
        match (&item.inner, impls.get(&item.id)) {
            // Programs cannot rely on a missing trait, on `Drop`, or on an unstable trait.
            (ItemEnum::Impl(block), _) => {
                let unseen = ["Drop", "Freeze", "StructuralPartialEq"];
                let last = |path: &str| path.rsplit("::").next().unwrap_or_default().to_owned();
                let is_seen =
                    block.trait_.as_ref().is_some_and(|t| !unseen.contains(&&*last(&t.path)));
                if block.is_negative || !is_seen {
                    continue;
                }
            }
            // The trait gives the signature, and programs cannot tell whether a default is used.
            (ItemEnum::Function(_), Some(Block { of_trait: true, .. })) => continue,
            // The bounds of its block are part of a member's signature.
            (_, Some(block)) => line = format!("{line} in {}", texts[&block.id]),
            (ItemEnum::Struct(_) | ItemEnum::Enum(_) | ItemEnum::Trait(_), _) => {
                // A type is referred to by its crate and its name, so those must identify it.
                if types.insert(name(item), item.id).is_some_and(|other| other != item.id) {
                    return Err(format!("{crate_name} has two types called {}", name(item)).into());
                }
                let facts = closed_lists(&krate, item).into_iter();
                lines.extend(facts.map(|fact| format!("{crate_name}::{} {fact}", name(item))));
            }
            _ => {}
        }
        lines.insert(cleaner.clean(&line));
    }
    Ok((crate_name.into(), lines))
}

struct Block {
    id: Id,
    of_trait: bool,
}

fn impls_by_member(krate: &Crate) -> HashMap<Id, Block> {
    let mut blocks = HashMap::new();
    for item in krate.index.values() {
        if let ItemEnum::Impl(block) = &item.inner {
            let of_trait = block.trait_.is_some();
            blocks.extend(block.items.iter().map(|&id| (id, Block { id: item.id, of_trait })));
        }
    }
    blocks
}

/// The lists that programs write out in full, so that even an addition breaks them.
fn closed_lists(krate: &Crate, item: &Item) -> Vec<String> {
    let list = |ids: &[Id], keep: fn(&Item) -> bool| {
        let members = ids.iter().map(|id| &krate.index[id]);
        members.filter(|member| keep(member)).map(name).collect::<BTreeSet<_>>()
    };
    if item.attrs.contains(&Attribute::NonExhaustive) {
        return Vec::new();
    }
    match &item.inner {
        ItemEnum::Trait(it) => {
            let is_required = |member: &Item| match &member.inner {
                ItemEnum::Function(function) => !function.has_body,
                ItemEnum::AssocConst { value, .. } => value.is_none(),
                _ => true,
            };
            let required = format!("requires exactly {:?}", list(&it.items, is_required));
            [required]
                .into_iter()
                .chain(it.is_dyn_compatible.then(|| "can be dyn".into()))
                .collect()
        }
        ItemEnum::Enum(it) => vec![format!("has exactly {:?}", list(&it.variants, |_| true))],
        ItemEnum::Struct(it) => match &it.kind {
            StructKind::Unit => vec!["is a unit struct".into()],
            StructKind::Tuple(fields) if fields.iter().all(Option::is_some) => {
                vec![format!("is built from {} fields", fields.len())]
            }
            StructKind::Plain { fields, has_stripped_fields: false } => {
                vec![format!("is built from {:?}", list(fields, |_| true))]
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

fn name(item: &Item) -> &str {
    item.name.as_deref().unwrap_or_default()
}

/// Removes the modules in which types are defined, the names of parameters, and private fields.
struct Cleaner {
    type_path: Regex,
    parameter: Regex,
    private_fields: Regex,
}

impl Cleaner {
    fn new() -> Result<Self> {
        let declaration = "pub (?:struct|enum|(?:unsafe )?trait|type|const|static|use) ";
        Ok(Self {
            type_path: Regex::new(&format!(r"({declaration})?\b(\w+)::(?:[a-z_]\w*::)*([A-Z])"))?,
            private_fields: Regex::new(r"^(pub struct .*)\(_(?:, _)*\)$")?,
            parameter: Regex::new(r"(\(|, )[a-z_]\w*: ")?,
        })
    }

    fn clean(&self, line: &str) -> String {
        let line = self.type_path.replace_all(line, |path: &Captures<'_>| {
            // A declaration has the path by which programs name the item. The standard library has
            // many types of one name, and its paths are fixed by the minimum Rust version.
            if path.get(1).is_some() || ["core", "alloc", "std"].contains(&&path[2]) {
                path[0].to_owned()
            } else {
                format!("{}::{}", &path[2], &path[3])
            }
        });
        let line = self.private_fields.replace(&line, "$1");
        self.parameter.replace_all(&line, "$1").into_owned()
    }
}
