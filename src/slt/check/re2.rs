//! `<REGEX>:` expectations, which are written for RE2.

use regex::RegexBuilder;

/// `None` unless `expected` is a pattern. The pattern must cover all of `actual`.
pub(super) fn tagged_match(expected: &str, actual: &str) -> Option<Result<bool, regex::Error>> {
    let (wanted, pattern) = match expected.strip_prefix("<REGEX>:") {
        Some(pattern) => (true, pattern),
        None => (false, expected.strip_prefix("<!REGEX>:")?),
    };
    let whole = format!(r"\A(?:{})\z", from_re2(pattern));
    let regex = RegexBuilder::new(&whole).dot_matches_new_line(true).octal(true).size_limit(1 << 26).build();
    Some(regex.map(|regex| regex.is_match(actual) == wanted))
}

/// Escapes what RE2 takes literally and the regex crate would take as syntax.
fn from_re2(pattern: &str) -> String {
    let (mut translated, mut rest, mut class_start) = (String::new(), pattern, None);
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        let mut take = |end: Option<usize>| {
            length = end.unwrap_or(rest.len());
            &rest[..length]
        };
        let second = rest[first.len_utf8()..].chars().next();
        match (first, second) {
            ('\\', Some('Q')) => {
                let quoted = take(rest.find("\\E").map(|end| end + 2));
                translated += &regex::escape(quoted[2..].strip_suffix("\\E").unwrap_or(&quoted[2..]));
            }
            ('\\', Some('<' | '>')) => translated += &take(Some(2))[1..],
            ('\\', Some('x' | 'p' | 'P')) if rest[2..].starts_with('{') => {
                translated += take(rest.find('}').map(|end| end + 1))
            }
            ('\\', Some(escaped)) => translated += take(Some(1 + escaped.len_utf8())),
            ('[', Some(':')) if class_start.is_some() && rest.contains(":]") => {
                translated += take(rest.find(":]").map(|end| end + 2))
            }
            ('[', _) if class_start.is_none() => {
                translated += take(Some(if second == Some('^') { 2 } else { 1 }));
                class_start = Some(translated.len());
            }
            (']', _) if class_start.is_some_and(|start| start < translated.len()) => {
                translated.push(']');
                class_start = None;
            }
            ('{', _) if class_start.is_none() && is_repetition(rest) => {
                translated += take(rest.find('}').map(|end| end + 1))
            }
            ('[' | ']' | '{' | '}' | '&' | '~', _) => translated.extend(['\\', first]),
            _ => translated.push(first),
        }
        rest = &rest[length..];
    }
    translated
}

/// `{2}`, `{2,}` or `{2,5}`.
fn is_repetition(text: &str) -> bool {
    let Some((bounds, _)) = text[1..].split_once('}') else { return false };
    let (low, high) = bounds.split_once(',').unwrap_or((bounds, ""));
    !low.is_empty() && low.bytes().chain(high.bytes()).all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::tagged_match;

    #[test]
    fn reads_patterns_as_re2_does() {
        for (pattern, text) in [
            (r".*{'a': 1}", "x{'a': 1}"),
            (r"a{2}[[a-c]]\<", "aa[]<"),
            (r"\Q1+1\E.b", "1+1\nb"),
            (r"[]x]+", "x]"),
        ] {
            assert_eq!(tagged_match(&format!("<REGEX>:{pattern}"), text), Some(Ok(true)), "{pattern}");
        }
        assert_eq!(tagged_match("<REGEX>:b", "abc"), Some(Ok(false)));
        assert_eq!(tagged_match("<!REGEX>:.*b.*", "abc"), Some(Ok(false)));
    }
}
