//! The programs that a script plainly starts, so that upgrading one reruns the task undeclared.

use memchr::{memchr_iter, memchr3_iter};

/// The word after one of these is a command too.
const PREFIXES: [&str; 13] =
    ["if", "then", "else", "elif", "do", "while", "until", "!", "{", "exec", "env", "time", "xargs"];
/// The word after one of these is a script.
const INTERPRETERS: [&str; 10] =
    ["sh", "bash", "python", "python3", "node", "perl", "ruby", "Rscript", ".", "source"];

/// A word too many does no harm: it names no file, or adds one to the key.
pub(super) fn named_in(script: &str) -> Vec<std::borrow::Cow<'_, str>> {
    let mut programs = Vec::new();
    let bytes = script.as_bytes();
    let mut ends: Vec<usize> =
        memchr3_iter(b'\n', b';', b'|', bytes).chain(memchr3_iter(b'&', b'(', b')', bytes)).collect();
    ends.extend(memchr_iter(b'`', bytes));
    ends.sort_unstable();
    let mut start = 0;
    for end in ends.into_iter().chain([script.len()]) {
        let command = &script[std::mem::replace(&mut start, end + 1)..end];
        let words = command.split_ascii_whitespace().map(|word| word.trim_matches(['"', '\'']));
        let mut words = words.skip_while(|word| PREFIXES.contains(word) || word.contains('='));
        let Some(program) = words.next().filter(|word| is_literal(word)) else { continue };
        programs.push(program.into());
        if INTERPRETERS.contains(&program) {
            let script = words.find(|word| !word.starts_with('-')).filter(|word| is_literal(word));
            programs.extend(
                script.map(|path| if path.contains('/') { path.into() } else { format!("./{path}").into() }),
            );
        }
    }
    programs
}

fn is_literal(word: &str) -> bool {
    !word.is_empty() && !word.contains(['$', '<', '>', '#', '*', '~'])
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_commands_and_the_scripts_given_to_interpreters() {
        let script = "A=1 ./gen.sh x | sort > out && if test -f a; then python3 -u tool.py; fi\n$CC a.c";
        assert_eq!(super::named_in(script), ["./gen.sh", "sort", "test", "python3", "./tool.py", "fi"]);
    }
}
