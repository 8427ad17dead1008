//! The shape of the source: which crates may depend on which, and that imports go one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Item, UseTree, Visibility};

type Graph = BTreeMap<String, BTreeSet<String>>;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn manifest(dir: &str) -> toml::Table {
    fs::read_to_string(root().join(dir).join("Cargo.toml")).unwrap().parse().unwrap()
}

/// The directory of each crate. The binary's is the empty one.
fn crates() -> Vec<String> {
    let members = manifest("")["workspace"]["members"].clone().try_into::<Vec<String>>().unwrap();
    members.into_iter().chain([String::new()]).collect()
}

/// Everything that can be reached from `start` in one step or more.
fn reachable<'a>(graph: &'a Graph, start: &str) -> BTreeSet<&'a String> {
    let mut found = BTreeSet::new();
    let mut next = Vec::from_iter(graph.get(start).into_iter().flatten());
    while let Some(node) = next.pop() {
        if found.insert(node) {
            next.extend(graph.get(node).into_iter().flatten());
        }
    }
    found
}

/// For each crate, those of this workspace that it or its tests depend on.
fn dependencies() -> Graph {
    let workspace = manifest("")["workspace"]["dependencies"].clone();
    let of_crate = |dir: &str| {
        let manifest = manifest(dir);
        let tables = ["dependencies", "dev-dependencies", "build-dependencies"];
        let entries = tables.into_iter().filter_map(|table| manifest.get(table)?.as_table());
        let path = |(name, entry): (&String, &toml::Value)| {
            assert!(entry.get("path").is_none(), "{dir} must take {name} from the workspace");
            Some(workspace.get(name)?.get("path")?.as_str()?.to_owned())
        };
        entries.flatten().filter_map(path).collect()
    };
    crates().into_iter().map(|dir| (dir.clone(), of_crate(&dir))).collect()
}

#[track_caller]
fn assert_independent(side: &str, other: &str) {
    let graph = dependencies();
    let crates = Vec::from_iter(graph.keys().filter(|dir| dir.starts_with(side)));
    assert!(crates.len() > 1 && graph.contains_key(other));
    for dir in crates {
        let found = reachable(&graph, dir).into_iter().find(|it| it.starts_with(other));
        assert_eq!(found, None, "{dir} depends on a crate of the {other}");
    }
}

#[test]
fn the_coordinator_depends_on_nothing_of_the_workers() {
    assert_independent("coordinator", "worker");
}

#[test]
fn the_worker_depends_on_nothing_of_the_coordinators() {
    assert_independent("worker", "coordinator");
}

/// A path such as `crate::plan::Plan`. A module's own is from the crate's root, without `crate`.
type Names = Vec<String>;

/// One file, without its tests.
#[derive(Default)]
struct Module {
    file: PathBuf,
    children: Vec<String>,
    defines: BTreeSet<String>,
    /// Each name that a `use` brings in. A glob's name is `*`.
    imports: Vec<(String, Names)>,
    /// Every path that it relies on. It does not rely on what it only exports again.
    mentions: Vec<Names>,
}

impl Module {
    fn import(&mut self, tree: &UseTree, mut path: Names, is_export: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(&step.tree, path, is_export);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(it, path.clone(), is_export));
            }
            UseTree::Name(name) => (Some(&name.ident), None),
            UseTree::Rename(rename) => (Some(&rename.ident), Some(rename.rename.to_string())),
            // An enum's variants are never what another file means by a name.
            UseTree::Glob(_)
                if path.last().is_some_and(|it| it.starts_with(char::is_uppercase)) =>
            {
                return;
            }
            UseTree::Glob(_) => (None, Some("*".into())),
        };
        path.extend(last.filter(|name| *name != "self").map(ToString::to_string));
        self.mentions.extend((!is_export).then(|| path.clone()));
        self.imports.push((alias.unwrap_or_else(|| path[path.len() - 1].clone()), path));
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Use(it) => {
                return self.import(
                    &it.tree,
                    Names::new(),
                    !matches!(it.vis, Visibility::Inherited),
                );
            }
            Item::Mod(it) if it.ident == "tests" => return,
            Item::Mod(it) if it.content.is_none() => {
                return self.children.push(it.ident.to_string());
            }
            Item::Const(it) => Some(&it.ident),
            Item::Enum(it) => Some(&it.ident),
            Item::Fn(it) => Some(&it.sig.ident),
            Item::Macro(it) => it.ident.as_ref(),
            Item::Static(it) => Some(&it.ident),
            Item::Struct(it) => Some(&it.ident),
            Item::Trait(it) => Some(&it.ident),
            Item::Type(it) => Some(&it.ident),
            _ => None,
        };
        self.defines.extend(name.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// `pub(super)` is a path, but no import.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

#[derive(Default)]
struct Crate(BTreeMap<Names, Module>);

impl Crate {
    fn read(src: &Path) -> Self {
        let mut modules = Self::default();
        modules.add(Names::new(), src, ["lib.rs", "main.rs"].map(|name| src.join(name)));
        modules
    }

    fn add(&mut self, path: Names, dir: &Path, candidates: [PathBuf; 2]) {
        let file = candidates.into_iter().find(|file| file.exists()).unwrap();
        let syntax = syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap();
        let mut module = Module { file, ..Module::default() };
        module.visit_file(&syntax);
        for child in &module.children {
            let candidates = [dir.join(format!("{child}.rs")), dir.join(child).join("mod.rs")];
            self.add(
                [&path[..], std::slice::from_ref(child)].concat(),
                &dir.join(child),
                candidates,
            );
        }
        self.0.insert(path, module);
    }

    /// The module that defines what `path` names when written in module `at`, if it is this crate's.
    /// `seen` ends a search that globs would send round and round.
    fn resolve(
        &self,
        at: &[String],
        path: &[String],
        seen: &[(&[String], &String)],
    ) -> Option<Names> {
        let Some((first, rest)) = path.split_first() else { return Some(at.into()) };
        if seen.contains(&(at, first)) {
            return None;
        }
        let (module, seen) = (&self.0[at], &[seen, &[(at, first)]].concat());
        let imports = |name: &str| Vec::from_iter(module.imports.iter().filter(|it| it.0 == name));
        let through = |prefix: &[String], rest| self.resolve(at, &[prefix, rest].concat(), seen);
        match first.as_str() {
            "crate" => self.resolve(&[], rest, &seen[..seen.len() - 1]),
            "self" => self.resolve(at, rest, &seen[..seen.len() - 1]),
            "super" => self.resolve(at.split_last()?.1, rest, &seen[..seen.len() - 1]),
            _ if module.defines.contains(first)
                && (rest.is_empty() || !module.children.contains(first)) =>
            {
                Some(at.into())
            }
            _ if module.children.contains(first) => {
                self.resolve(&[at, &path[..1]].concat(), rest, &seen[..seen.len() - 1])
            }
            _ => match imports(first).first() {
                Some((_, import)) => through(import, rest),
                None => imports("*").into_iter().find_map(|(_, glob)| through(glob, path)),
            },
        }
    }

    /// For each file, the others that it imports from.
    fn imports(&self) -> Graph {
        let name = |path: &Names| self.0[path].file.display().to_string();
        let of_module = |at: &Names| {
            // A lone name may be a local variable, unless a `use` has brought it in.
            let mentions = self.0[at]
                .mentions
                .iter()
                .filter(|path| path.len() > 1 || !self.0[at].children.contains(&path[0]));
            let found = mentions.filter_map(|path| self.resolve(at, path, &[]));
            found.filter(|other| other != at).map(|other| name(&other)).collect()
        };
        self.0.keys().map(|at| (name(at), of_module(at))).collect()
    }
}

/// Each import that is part of a circle.
fn circular_imports(src: &Path) -> Vec<String> {
    let graph = Crate::read(src).imports();
    let imports = graph.iter().flat_map(|(file, others)| others.iter().map(move |it| (file, it)));
    let circular = imports.filter(|(file, other)| reachable(&graph, other).contains(file));
    let prefix = format!("{}/", src.display());
    circular.map(|(file, other)| format!("{file} -> {other}").replace(&prefix, "")).collect()
}

#[test]
fn imports_go_one_way_inside_each_crate() {
    let of_crate = |dir: String| (circular_imports(&root().join(&dir).join("src")), dir);
    let circles = crates().into_iter().map(of_crate).filter(|(imports, _)| !imports.is_empty());
    let circles = Vec::from_iter(circles.map(|(imports, dir)| (dir, imports)));
    assert!(circles.is_empty(), "these files import each other in circles: {circles:#?}");
}

#[test]
fn a_circle_is_found_through_exports_and_globs() {
    let src = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("lib.rs", "mod a; mod b; mod c; mod d; pub use self::a::*; pub use b::B;"),
        ("a.rs", "use crate::B; pub struct A(B);"),
        ("b.rs", "pub struct B(super::c::C);"),
        ("c.rs", "use crate::{A as First}; pub struct C(Box<First>);"),
        ("d.rs", "use crate::A; pub struct D(A);"),
    ] {
        fs::write(src.path().join(name), text).unwrap();
    }
    assert_eq!(circular_imports(src.path()), ["a.rs -> b.rs", "b.rs -> c.rs", "c.rs -> a.rs"]);
}
