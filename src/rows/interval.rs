//! A span of time in the three parts that engines keep apart, written as DuckDB writes it.

use std::fmt;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

const SECOND: i64 = 1_000_000;

impl Interval {
    /// Whole amounts with their units, such as `1 year -2 mons`, any of which may be a time such as `03:04:05.5`.
    /// Units of less than a day may have a fraction.
    pub fn parse(text: &str) -> Option<Interval> {
        let (mut words, mut sum) = (text.split_whitespace(), Interval::default());
        while let Some(amount) = words.next() {
            let (part, amount) = if amount.contains(':') {
                let parts = amount.trim_start_matches(['-', '+']).split(':').zip([3600, 60, 1]);
                let micros =
                    parts.map(|(part, seconds)| times(part, seconds * SECOND)).sum::<Option<i64>>()?;
                (&mut sum.micros, if amount.starts_with('-') { -micros } else { micros })
            } else {
                let whole = |factor: i64| amount.parse::<i64>().ok()?.checked_mul(factor);
                match words.next()?.to_lowercase().trim_end_matches('s') {
                    "year" => (&mut sum.months, whole(12)?),
                    "quarter" => (&mut sum.months, whole(3)?),
                    "month" | "mon" => (&mut sum.months, whole(1)?),
                    "week" => (&mut sum.days, whole(7)?),
                    "day" => (&mut sum.days, whole(1)?),
                    "hour" => (&mut sum.micros, times(amount, 3600 * SECOND)?),
                    "minute" => (&mut sum.micros, times(amount, 60 * SECOND)?),
                    "second" => (&mut sum.micros, times(amount, SECOND)?),
                    "millisecond" => (&mut sum.micros, times(amount, 1000)?),
                    "microsecond" => (&mut sum.micros, whole(1)?),
                    _ => return None,
                }
            };
            *part = part.checked_add(amount)?;
        }
        Some(sum)
    }
}

fn times(amount: &str, factor: i64) -> Option<i64> {
    let exact = amount.parse::<i64>().map(|whole| whole.checked_mul(factor));
    exact.unwrap_or_else(|_| Some((amount.parse::<f64>().ok()? * factor as f64).round() as i64))
}

impl fmt::Display for Interval {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amounts = [(self.months / 12, "year"), (self.months % 12, "month"), (self.days, "day")];
        let spell = |(amount, unit): (i64, &str)| {
            format!("{amount} {unit}{}", if amount.abs() == 1 { "" } else { "s" })
        };
        let mut parts: Vec<String> =
            amounts.into_iter().filter(|(amount, _)| *amount != 0).map(spell).collect();
        if self.micros != 0 || parts.is_empty() {
            let (sign, seconds) = (if self.micros < 0 { "-" } else { "" }, (self.micros / SECOND).abs());
            let fraction = format!(".{:06}", (self.micros % SECOND).abs());
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            parts.push(format!(
                "{sign}{:02}:{:02}:{:02}{fraction}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            ));
        }
        out.write_str(&parts.join(" "))
    }
}
