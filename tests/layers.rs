//! The order of the modules in docs/architecture.md is the order of their imports.

use std::fs;

use regex::Regex;

use crate::harness::repository;

/// The top-level modules that a file names through `crate::`.
fn imports(code: &str) -> Vec<String> {
    let (mut found, token) = (Vec::new(), Regex::new(r"\w+|\S").unwrap());
    for (at, _) in code.match_indices("crate::") {
        let (mut depth, mut starts_path) = (0, true);
        for token in token.find_iter(&code[at + "crate::".len()..]).map(|token| token.as_str()) {
            match token {
                "{" => depth += 1,
                "}" => depth -= 1,
                _ if starts_path => found.push(token.to_owned()),
                _ => {}
            }
            starts_path = depth == 1 && ["{", ","].contains(&token);
            if depth == 0 {
                break;
            }
        }
    }
    found
}

#[test]
fn a_module_imports_only_those_above_it() {
    assert_eq!(imports("use crate::{a::{b, c}, d}; crate::e::f()"), ["a", "d", "e"]);
    let page = fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let order: Vec<&str> =
        page.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    let rank = |name: &str| {
        order.iter().position(|it| *it == name).unwrap_or_else(|| panic!("`{name}` is not on the page"))
    };
    let source = repository("src");
    for entry in walkdir::WalkDir::new(&source).into_iter().flatten() {
        let path = entry.path().strip_prefix(&source).unwrap().to_str().unwrap();
        let module = path.split(['/', '.']).next().unwrap();
        if path.ends_with(".rs") && !["lib", "main"].contains(&module) {
            for import in imports(&fs::read_to_string(entry.path()).unwrap()) {
                assert!(rank(&import) <= rank(module), "src/{path} imports `{import}`, which is below it");
            }
        }
    }
}
