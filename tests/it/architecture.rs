//! Checks the source against `docs/architecture.md`: what each module may import and mention.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const ARCHITECTURE: &str = include_str!("../../docs/architecture.md");

/// A module's path from the crate's root, such as `["lock", "watchdog"]`.
type Module = Vec<String>;
type Sources = BTreeMap<Module, String>;
/// For each module, the names of the sibling modules that it imports.
type ImportTable = BTreeMap<String, BTreeSet<String>>;

fn parse_module(path: &str) -> Module {
    path.split_terminator("::").map(String::from).collect()
}

/// The code of each module, without comments and unit tests.
fn read_sources() -> Sources {
    fn visit_directory(directory: &Path, parent: &Module, sources: &mut Sources) {
        for path in fs::read_dir(directory)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let stem = path.file_stem().unwrap().to_string_lossy().into_owned();
            if ["main", "tests"].contains(&&*stem) {
                continue;
            }
            let is_parent = ["mod", "lib"].contains(&&*stem);
            let module = [parent.clone(), Vec::from_iter((!is_parent).then_some(stem))].concat();
            if path.is_dir() {
                visit_directory(&path, &module, sources);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&path).unwrap();
                let code = text
                    .split("#[cfg(test)]\nmod tests {")
                    .next()
                    .unwrap()
                    .lines();
                let code = code.filter(|line| !line.trim().starts_with("//"));
                sources.insert(module, code.collect::<Vec<_>>().join("\n"));
            }
        }
    }
    let mut sources = Sources::new();
    visit_directory(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &Vec::new(),
        &mut sources,
    );
    sources
}

/// Consumes a tree such as `a::{b, c::d}` from `input`, and returns each path, appended to `prefix`.
fn parse_use_tree(input: &mut &str, mut prefix: Module) -> Vec<Module> {
    *input = input.trim_start();
    if let Some(group) = input.strip_prefix('{') {
        let mut paths = Vec::new();
        *input = group;
        loop {
            paths.extend(parse_use_tree(input, prefix.clone()));
            let end = input.find([',', '}']).unwrap();
            let is_last = input[end..].starts_with('}');
            *input = &input[end + 1..];
            if is_last {
                return paths;
            }
        }
    }
    let end = input.find(|character: char| !character.is_alphanumeric() && character != '_');
    let (segment, rest) = input.split_at(end.unwrap_or(input.len()));
    match segment {
        "crate" => prefix.clear(),
        "super" => _ = prefix.pop(),
        "self" | "" => {}
        name => prefix.push(name.to_owned()),
    }
    *input = rest.strip_prefix("::").unwrap_or(rest);
    match rest.starts_with("::") {
        true => parse_use_tree(input, prefix),
        false => vec![prefix],
    }
}

/// Every path in `code` that starts with one of `roots`.
fn find_paths(code: &str, module: &Module, roots: &[&str]) -> Vec<Module> {
    let matches = roots.iter().flat_map(|root| code.match_indices(root));
    let offsets = matches
        .map(|(offset, _)| offset)
        .filter(|&offset| !code[..offset].ends_with("::"));
    offsets
        .flat_map(|offset| parse_use_tree(&mut &code[offset..], module.clone()))
        .collect()
}

/// Each module, paired with each module that defines something it imports. Re-exports are followed.
fn find_imports(sources: &Sources) -> BTreeSet<(Module, Module)> {
    let resolve_path = |mut path: Module| loop {
        let depth = (0..=path.len()).rfind(|&depth| sources.contains_key(&path[..depth]));
        let (module, item) = path.split_at(depth.unwrap());
        let mut exports = find_paths(&sources[module], &module.to_vec(), &["self::"]).into_iter();
        match exports
            .find(|export| export.len() > module.len() + 1 && export.last() == item.first())
        {
            Some(origin) => path = origin,
            None => return module.to_vec(),
        }
    };
    let mut imports = BTreeSet::new();
    for (module, code) in sources {
        for path in find_paths(code, module, &["crate::", "super::"]) {
            imports.insert((module.clone(), resolve_path(path)));
        }
    }
    imports
}

/// The edges of every cycle between modules with one parent, through any of their children.
fn find_cycles(imports: &BTreeSet<(Module, Module)>) -> Vec<String> {
    let sibling_edges = imports.iter().filter_map(|(from, to)| {
        let depth = from.iter().zip(to).position(|(a, b)| a != b)?;
        Some((from[..=depth].join("::"), to[..=depth].join("::")))
    });
    let mut edges: BTreeSet<_> = sibling_edges.collect();
    // Removes edges that have no successor or no predecessor, until none is left to remove.
    loop {
        let previous = edges.clone();
        edges.retain(|(from, to)| {
            previous.iter().any(|edge| edge.0 == *to) && previous.iter().any(|edge| edge.1 == *from)
        });
        if edges == previous {
            return Vec::from_iter(edges.iter().map(|(from, to)| format!("{from} -> {to}")));
        }
    }
}

/// The imports between the children of `parent`.
fn build_import_table(parent: &str) -> ImportTable {
    let parent = parse_module(parent);
    let sources = read_sources();
    let get_child = |module: &Module| module.strip_prefix(&parent[..])?.first().cloned();
    let mut table: ImportTable = sources
        .keys()
        .filter_map(get_child)
        .map(|child| (child, BTreeSet::new()))
        .collect();
    for (from, to) in find_imports(&sources) {
        if let (Some(from), Some(to)) = (get_child(&from), get_child(&to))
            && from != to
        {
            table.get_mut(&from).unwrap().insert(to);
        }
    }
    table
}

/// The first and last columns of the table whose first column is `heading`.
fn read_documented_table(heading: &str) -> ImportTable {
    let header = format!("| {heading} |");
    let lines = ARCHITECTURE
        .lines()
        .skip_while(|line| !line.starts_with(&header));
    let rows = lines.skip(2).take_while(|line| line.starts_with('|'));
    let parse_names =
        |cell: &str| BTreeSet::from_iter(cell.split('`').skip(1).step_by(2).map(String::from));
    rows.map(|row| {
        let cells: Vec<_> = row.split('|').collect();
        (
            parse_names(cells[1]).pop_first().unwrap(),
            parse_names(cells[3]),
        )
    })
    .collect()
}

/// Asserts that no module that `is_checked` selects contains any of `banned`.
#[track_caller]
fn assert_code_lacks(banned: &[&str], is_checked: impl Fn(&str) -> bool) {
    let mut sources = read_sources();
    sources.retain(|module, _| is_checked(&module.join("::")));
    assert!(!sources.is_empty());
    for (module, code) in sources {
        let found = banned.iter().find(|text| code.contains(**text));
        assert_eq!(found, None, "in {module:?}");
    }
}

#[test]
fn each_module_imports_exactly_what_the_architecture_page_says() {
    assert_eq!(build_import_table(""), read_documented_table("Module"));
}

#[test]
fn each_inventory_component_imports_exactly_what_the_architecture_page_says() {
    assert_eq!(
        build_import_table("inventory"),
        read_documented_table("Component")
    );
}

#[test]
fn no_modules_import_each_other() {
    assert_eq!(find_cycles(&find_imports(&read_sources())), [""; 0]);
}

#[test]
fn a_cycle_through_a_re_export_is_found() {
    let sources = [
        ("", ""),
        ("shop", "pub use self::{a::A, b::B};"),
        ("shop::a", "use super::{B, c::C};"),
        ("shop::b", "fn make() -> crate::shop::A {}"),
        ("shop::c", ""),
    ];
    let sources = sources.map(|(path, code)| (parse_module(path), code.to_owned()));
    let cycles = find_cycles(&find_imports(&sources.into()));
    assert_eq!(cycles, ["shop::a -> shop::b", "shop::b -> shop::a"]);
}

#[test]
fn the_inventory_and_the_stores_name_no_route_flag_or_field() {
    let banned = [
        " --",
        "(--",
        "GET /",
        "PUT ",
        "POST ",
        "PATCH",
        "Idempotency-Key",
        "\"buyer\"",
        "\"hold_seconds\"",
    ];
    assert_code_lacks(&banned, |module| {
        module.starts_with("inventory") || module.starts_with("store")
    });
}

#[test]
fn the_domain_and_the_checkers_perform_no_io_and_read_no_clock() {
    let banned = [
        "async ", "tokio", "redis::", "utoipa", "std::fs", "std::net", "::now()", "fastrand",
        "uuid",
    ];
    assert_code_lacks(&banned, |module| {
        module.starts_with("inventory::domain") || module.starts_with("history::checkers")
    });
}

#[test]
fn only_the_migration_component_names_an_older_format() {
    let banned = ["format 1", "format-1", "format_1", "Format1"];
    assert_code_lacks(&banned, |module| {
        !module.starts_with("inventory::migration")
    });
}
