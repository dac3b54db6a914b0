//! Whether rows that someone wrote down are the rows that an engine returned.

use jiff::{civil, tz::TimeZone};
use rustc_hash::FxHashMap;
use serde_json::Value as Json;

use super::{Row, Value, render_row};

/// Whether `expected`, one line a row with tabs between cells, is `actual`; as bags unless `ordered`.
pub fn rows_match(expected: &[impl AsRef<str>], actual: &[Row], ordered: bool) -> bool {
    if expected.len() != actual.len() {
        return false;
    }
    if expected.iter().zip(actual).all(|(line, row)| row_matches(line.as_ref(), row)) {
        return true;
    }
    !ordered && bags_match(expected, actual)
}

/// Pairs identical text first, so that only rows spelled another way are searched for.
fn bags_match(expected: &[impl AsRef<str>], actual: &[Row]) -> bool {
    let mut unpaired: FxHashMap<&str, usize> = FxHashMap::default();
    for line in expected {
        *unpaired.entry(line.as_ref()).or_default() += 1;
    }
    let mut rows = Vec::new();
    for row in actual {
        let text = render_row(row);
        match unpaired.get_mut(text.as_str()) {
            Some(left) if *left > 0 => *left -= 1,
            _ => rows.push((text, row)),
        }
    }
    let mut lines: Vec<&str> =
        unpaired.into_iter().flat_map(|(line, left)| std::iter::repeat_n(line, left)).collect();
    // Sorted alike, a row's partner is almost always the last line left.
    lines.sort_unstable();
    rows.sort_unstable_by(|a, b| b.0.cmp(&a.0));
    rows.iter().all(|(_, row)| {
        lines.iter().rposition(|line| row_matches(line, row)).map(|index| lines.remove(index)).is_some()
    })
}

fn row_matches(line: &str, row: &[Value]) -> bool {
    let mut cells = line.split('\t');
    row.iter().all(|value| cells.next().is_some_and(|cell| cell_matches(cell, value)))
        && cells.next().is_none()
}

/// Numbers compare by value: integers and decimals exactly, doubles to nine significant digits.
pub fn cell_matches(expected: &str, actual: &Value) -> bool {
    let text = actual.to_cell();
    expected == text
        || match actual {
            Value::Int(_) | Value::Decimal(_) => same_decimal(expected, &text),
            Value::Double(value) => expected.parse().is_ok_and(|expected| same_double(expected, *value)),
            Value::Bool(_) => expected.eq_ignore_ascii_case(&text),
            Value::Timestamp(time) => parse_utc(expected) == Some(*time),
            Value::List(_) | Value::Struct(_) => {
                serde_json::from_str(expected).is_ok_and(|json| json_matches(&json, actual))
            }
            Value::Null | Value::Text(_) | Value::Date(_) => false,
        }
}

fn json_matches(expected: &Json, actual: &Value) -> bool {
    match (expected, actual) {
        (Json::Null, Value::Null) => true,
        (Json::Bool(expected), Value::Bool(actual)) => expected == actual,
        (Json::Number(number), Value::Int(_) | Value::Decimal(_) | Value::Double(_)) => {
            cell_matches(&number.to_string(), actual)
        }
        (Json::String(expected), Value::Text(actual)) => expected == actual,
        (Json::String(text), Value::Date(_) | Value::Timestamp(_)) => cell_matches(text, actual),
        (Json::String(text), Value::Double(value)) => !value.is_finite() && cell_matches(text, actual),
        (Json::Array(expected), Value::List(actual)) => {
            expected.len() == actual.len() && expected.iter().zip(actual).all(|(a, b)| json_matches(a, b))
        }
        (Json::Object(expected), Value::Struct(actual)) => {
            expected.len() == actual.len()
                && expected.iter().zip(actual).all(|((expected_name, expected), (name, actual))| {
                    expected_name.eq_ignore_ascii_case(name) && json_matches(expected, actual)
                })
        }
        _ => false,
    }
}

fn parse_utc(text: &str) -> Option<civil::DateTime> {
    match text.parse::<jiff::Timestamp>() {
        Ok(instant) => Some(TimeZone::UTC.to_datetime(instant)),
        Err(_) => text.parse().ok(),
    }
}

fn same_double(expected: f64, actual: f64) -> bool {
    expected == actual
        || format!("{expected:.8e}") == format!("{actual:.8e}")
        // Two close values can fall on either side of a rounding boundary.
        || (actual.is_finite() && (expected - actual).abs() <= actual.abs() * 1e-10)
}

/// Whether two texts are the same exact number: `1.50`, `+1.5` and `15e-1` are.
pub fn same_decimal(a: &str, b: &str) -> bool {
    exact_number(a).is_some_and(|a| Some(a) == exact_number(b))
}

/// Whether `expected`, rounded half away from zero to `scale` places as a SQL cast would, is `actual`.
pub fn rounds_to(expected: &str, scale: u32, actual: &str) -> bool {
    let Some((negative, digits, power)) = exact_number(expected) else { return false };
    let excess = -power - i64::from(scale);
    if excess <= 0 {
        return same_decimal(expected, actual);
    }
    let Ok(kept) = usize::try_from(digits.len() as i64 - excess) else { return same_decimal("0", actual) };
    let carry = u128::from(digits.as_bytes()[kept] >= b'5');
    let rounded =
        format!("0{}", &digits[..kept]).parse::<u128>().ok().and_then(|kept| kept.checked_add(carry));
    rounded.is_some_and(|units| {
        same_decimal(&format!("{}{units}e-{scale}", if negative { "-" } else { "" }), actual)
    })
}

/// Sign, significant digits and the power of ten of the last one.
pub(super) fn exact_number(text: &str) -> Option<(bool, String, i64)> {
    let negative = text.starts_with('-');
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = digits.trim_end_matches('0');
    let power = i64::from(exponent.parse::<i32>().ok()?) + significant.len().abs_diff(digits.len()) as i64
        - fraction.len() as i64;
    Some(match significant.trim_start_matches('0') {
        "" => (false, String::new(), 0),
        significant => (negative, significant.to_owned(), power),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_numbers_compare_by_value() {
        assert!(cell_matches("1.50", &Value::Decimal("1.5".into())));
        assert!(cell_matches("100.0", &Value::Int(100)));
        assert!(cell_matches("-0", &Value::Int(0)));
        assert!(!cell_matches("9007199254740992", &Value::Int(9007199254740993)));
        assert!(!cell_matches("10", &Value::Int(100)));
        assert!(!cell_matches("1.0", &Value::Text("1".into())));
    }

    #[test]
    fn excess_digits_round_like_a_cast() {
        assert!(rounds_to("1.005", 2, "1.01") && rounds_to("-0.5", 0, "-1") && rounds_to("0.004", 1, "0.0"));
        assert!(!rounds_to("1.004", 2, "1.01") && !rounds_to("2", 0, "1"));
    }

    #[test]
    fn doubles_compare_to_nine_digits() {
        assert!(cell_matches("0.333333333", &Value::Double(1.0 / 3.0)));
        assert!(!cell_matches("0.33333333", &Value::Double(1.0 / 3.0)));
        assert!(cell_matches("nan", &Value::Double(f64::NAN)));
        assert!(!cell_matches("1", &Value::Double(f64::INFINITY)));
    }

    #[test]
    fn nested_values_compare_as_json() {
        let row = Value::Struct(vec![("a".into(), Value::List(vec![Value::Double(1.0), Value::Null]))]);
        assert_eq!(row.to_cell(), r#"{"a":[1.0,null]}"#);
        assert!(cell_matches(r#"{"a": [1, null]}"#, &row));
        assert!(!cell_matches(r#"{"a":["1",null]}"#, &row));
    }

    #[test]
    fn times_may_be_spelled_with_a_space_or_an_offset() {
        let time = Value::Timestamp(civil::datetime(2024, 5, 1, 10, 0, 0, 0));
        for text in ["2024-05-01T10:00:00", "2024-05-01 10:00:00", "2024-05-01T12:00:00+02:00"] {
            assert!(cell_matches(text, &time), "{text}");
        }
        assert!(!cell_matches("2024-05-01T10:00:00+02:00", &time));
    }

    #[test]
    fn bags_count_duplicates() {
        let rows = [1, 2, 2].map(|number| vec![Value::Int(number)]);
        assert!(rows_match(&["2", "1.0", "2"], &rows, false));
        assert!(!rows_match(&["2", "1", "2"], &rows, true));
        assert!(!rows_match(&["1", "1", "2"], &rows, false));
    }
}
