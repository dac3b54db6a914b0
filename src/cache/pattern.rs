//! Paths and globs, and the files that they stand for. Ignore files are not consulted.

use std::{borrow::Cow, io, path::Path};

use globset::{GlobBuilder, GlobMatcher};

use super::{STORE_FOLDER, files::is_absent};

pub fn is_glob(pattern: &str) -> bool {
    pattern.bytes().any(|byte| matches!(byte, b'*' | b'?' | b'[' | b'{'))
}

/// Without `.`, doubled or trailing slashes, or a `..` that can be resolved.
pub fn normalize(path: &str) -> Cow<'_, str> {
    let relative = path.strip_prefix('/').unwrap_or(path);
    let starts = memchr::memchr_iter(b'/', relative.as_bytes()).map(|slash| slash + 1).chain([0]);
    let is_odd = |rest: &[u8]| {
        matches!(rest, [] | [b'/', ..] | [b'.'] | [b'.', b'/', ..] | [b'.', b'.'] | [b'.', b'.', b'/', ..])
    };
    if !starts.into_iter().any(|start| is_odd(&relative.as_bytes()[start..])) {
        return path.into();
    }
    let mut parts = Vec::new();
    for part in relative.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." && parts.last().is_some_and(|last| *last != "..") {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    match (path.starts_with('/'), parts.is_empty()) {
        (true, _) => format!("/{}", parts.join("/")).into(),
        (false, true) => ".".into(),
        (false, false) => parts.join("/").into(),
    }
}

/// Whether `path` is `folder` or lies inside it. Both are normalized.
pub fn is_within(path: &str, folder: &str) -> bool {
    folder == "." || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A normalized glob, or a folder that stands for everything in it.
pub struct Pattern {
    /// The folder above the first wildcard.
    base: String,
    depth: usize,
    matcher: Option<GlobMatcher>,
}

impl Pattern {
    pub fn new(pattern: &str) -> io::Result<Pattern> {
        if !is_glob(pattern) || Path::new(pattern).exists() {
            return Ok(Pattern { base: pattern.to_owned(), depth: usize::MAX, matcher: None });
        }
        let glob = GlobBuilder::new(pattern).literal_separator(true).build().map_err(io::Error::other)?;
        let parts: Vec<&str> = pattern.split('/').collect();
        let fixed = parts.iter().take_while(|part| !is_glob(part)).count();
        let depth = if pattern.contains("**") { usize::MAX } else { parts.len() - fixed };
        let base =
            if fixed == 0 { ".".to_owned() } else { normalize(&(parts[..fixed].join("/") + "/")).into() };
        Ok(Pattern { base, depth, matcher: Some(glob.compile_matcher()) })
    }

    pub fn base(&self) -> &str {
        &self.base
    }

    /// A path matches if it, or a folder above it, does.
    pub fn matches(&self, path: &str) -> bool {
        is_within(path, &self.base)
            && self
                .matcher
                .as_ref()
                .is_none_or(|glob| Path::new(path).ancestors().any(|path| glob.is_match(path)))
    }

    /// Whether something inside `folder`, which is under the base, could match.
    pub fn reaches_into(&self, folder: &str) -> bool {
        let Some(glob) = &self.matcher else { return true };
        let mut parts = glob.glob().glob().split('/');
        for name in folder.split('/') {
            match parts.next() {
                Some("**") => return true,
                Some(part)
                    if globset::Glob::new(part).is_ok_and(|part| part.compile_matcher().is_match(name)) => {}
                _ => return false,
            }
        }
        parts.next().is_some()
    }

    /// The files that match or lie in a folder that does, sorted.
    pub fn files(&self) -> io::Result<Vec<String>> {
        let name = |path: &Path| path.to_str().map(|path| path.strip_prefix("./").unwrap_or(path).to_owned());
        let walk = walkdir::WalkDir::new(&self.base).follow_links(true).into_iter().filter_entry(|entry| {
            let own = [STORE_FOLDER, ".git", ".rowmake"].iter().any(|name| entry.file_name() == *name);
            let beyond =
                entry.depth() == self.depth && name(entry.path()).is_some_and(|path| !self.matches(&path));
            entry.depth() == 0 || !(own || beyond)
        });
        let mut files = Vec::new();
        for entry in walk {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => {
                    let unreadable =
                        || io::Error::other(format!("{} is not named in UTF-8", entry.path().display()));
                    files.extend(
                        Some(name(entry.path()).ok_or_else(unreadable)?).filter(|path| self.matches(path)),
                    );
                }
                // A dangling link or a link loop holds no file.
                Err(error) if error.io_error().is_none_or(is_absent) => {}
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        files.sort_unstable();
        Ok(files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalizes_without_touching_the_disk() {
        for (path, normal) in
            [("./a//b/", "a/b"), ("a/../../b", "../b"), ("a/..", "."), ("/a/./b", "/a/b"), ("/", "/")]
        {
            assert_eq!(normalize(path), normal);
        }
    }

    #[test]
    fn a_star_stays_in_one_folder_but_a_matched_folder_counts_whole() {
        let pattern = Pattern::new("data/*.csv").unwrap();
        assert!(pattern.matches("data/a.csv") && !pattern.matches("data/old/a.csv"));
        assert!(Pattern::new("data/*").unwrap().matches("data/old/a.csv"));
    }
}
