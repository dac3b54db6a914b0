//! Commands so plain that a shell would only split them at spaces.

/// What a shell does itself, and a program of the same name may do otherwise.
const BUILT_IN: [&str; 44] = [
    ".", ":", "alias", "bg", "break", "cd", "chdir", "command", "continue", "echo", "eval", "exec", "exit",
    "export", "false", "fc", "fg", "getopts", "hash", "jobs", "kill", "local", "printf", "pwd", "read",
    "readonly", "return", "set", "shift", "source", "test", "time", "times", "trap", "true", "type",
    "ulimit", "umask", "unalias", "unset", "wait", "case", "for", "if",
];

#[derive(Debug, PartialEq)]
pub(super) struct Plain<'s> {
    /// The program, then its arguments.
    pub(super) words: Vec<&'s str>,
    /// What follows a final `>`.
    pub(super) output: Option<&'s str>,
}

impl Plain<'_> {
    pub(super) fn of(script: &str) -> Option<Plain<'_>> {
        let mut words: Vec<&str> =
            script.trim_end_matches('\n').split(' ').filter(|word| !word.is_empty()).collect();
        let output = if let [_, .., ">", path] = words[..] { Some(path) } else { None };
        words.truncate(words.len() - 2 * usize::from(output.is_some()));
        let is_plain = |word: &&str| {
            word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:,+=@%".contains(&byte))
        };
        let program = words.first()?;
        let is_program = !program.contains(['=', '%']) && !BUILT_IN.contains(program);
        (is_program && words.iter().chain(&output).all(is_plain)).then_some(Plain { words, output })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anything_that_a_shell_would_read_otherwise_is_not_plain() {
        let plain = Plain { words: vec!["sort", "--key=2,3", "in/a.csv"], output: Some("out/a.csv") };
        assert_eq!(Plain::of("sort  --key=2,3 in/a.csv > out/a.csv\n"), Some(plain));
        for script in [
            "", "> a", "a >", "a 2> b", "a >> b", "a > b c", "a > $b", "a\nb", "a; b", "a *", "a ~", "a 'b'",
            "a #b", "A=1 a", "echo a", "cd a", "a {b,c}",
        ] {
            assert_eq!(Plain::of(script), None, "{script}");
        }
    }
}
