//! Small pieces of wording and quoting that every layer needs.

use std::time::Duration;

use anyhow::Context;

/// The candidate that `name` is most likely a slip for, if any is close.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let tolerance = (name.chars().count() / 3).max(1) + 1;
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= tolerance * 4)
        .map(|candidate| (strsim::damerau_levenshtein(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= tolerance && *distance < name.chars().count().max(2))
        .min()
        .map(|(_, candidate)| candidate)
}

/// The tail of an "unknown name" message: the nearest candidate, or the first few.
pub fn suggest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 12;
    let mut candidates: Vec<&str> = candidates.into_iter().collect();
    if let Some(near) = nearest(name, candidates.iter().copied()) {
        return format!("; did you mean `{near}`?");
    }
    candidates.sort_unstable();
    candidates.dedup();
    match candidates.len() {
        0 => String::new(),
        1..=SHOWN => format!("; available: {}", candidates.join(", ")),
        count => format!("; available: {} and {} more", candidates[..SHOWN].join(", "), count - SHOWN),
    }
}

/// `1 row`, `2 rows`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A file's text without a byte order mark, or the line on which it stops being UTF-8.
pub fn from_utf8(path: &str, bytes: Vec<u8>) -> anyhow::Result<String> {
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        anyhow::anyhow!("{path}:{line}: this is not UTF-8 text; save the file as UTF-8")
    })?;
    let ends_in_cr_alone = !text.contains('\n') && text.trim_end().contains('\r');
    anyhow::ensure!(!ends_in_cr_alone, "{path}:1: its lines end in CR alone; save the file with LF or CRLF");
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// `90s` or `1h30m`. A bare number is in seconds.
pub fn duration(text: &str) -> anyhow::Result<Duration> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .with_context(|| format!("`{text}` is not a duration such as 30s or 2h"))
}

/// A standard SQL string literal.
pub fn sql_string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Text between these quotes as GoogleSQL wants it, with backslashes for escapes.
pub fn backslash_string(text: &str, quote: char) -> String {
    let escaped = text.replace('\\', "\\\\").replace(quote, &format!("\\{quote}"));
    format!("{quote}{}{quote}", escaped.replace('\n', "\\n").replace('\r', "\\r"))
}

/// A standard SQL quoted identifier.
pub fn sql_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_a_near_name_or_lists_the_choices() {
        assert_eq!(suggest("totls", ["joined", "totals"]), "; did you mean `totals`?");
        assert_eq!(suggest("zebra", ["totals", "joined"]), "; available: joined, totals");
        assert_eq!(suggest("zebra", []), "");
    }
}
