//! Quantities as people write them. Each is positive, and bounded so that sums cannot overflow.

use std::{fmt, str::FromStr, time::Duration};

/// A length of time, from a millisecond to a year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const YEAR: Duration = Duration::from_secs(366 * 24 * 60 * 60);
        // Lower case, or "5M" would be five months.
        match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
            Ok(period) if (Duration::from_millis(1)..=YEAR).contains(&period) => Ok(Self(period)),
            Ok(_) => Err("expected a duration from 1ms to a year"),
            Err(_) => Err(r#"expected a duration with a unit, such as "30s", "15m" or "8h""#),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A whole number from 1 to a million.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count(pub u32);

impl Count {
    pub const fn get(self) -> usize {
        self.0 as usize
    }
}

impl FromStr for Count {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse() {
            Ok(count @ 1..=1_000_000) => Ok(Self(count)),
            _ => Err("expected a whole number from 1 to 1000000"),
        }
    }
}

/// A number of bytes, up to 1 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteSize(pub usize);

impl FromStr for ByteSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = r#"expected a size up to 1GiB, such as "512KiB" or "1 MB""#;
        let text = text.trim();
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        let (number, unit) = text.split_at(digits);
        let unit: usize = match unit.trim().to_ascii_lowercase().as_str() {
            "" | "b" => 1,
            "kb" => 1_000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "kib" => 1 << 10,
            "mib" => 1 << 20,
            "gib" => 1 << 30,
            _ => return Err(EXPECTED),
        };
        let bytes = number.parse().ok().and_then(|number| unit.checked_mul(number));
        bytes.filter(|bytes| (1..=1 << 30).contains(bytes)).map(Self).ok_or(EXPECTED)
    }
}

/// So many calls in a period, such as `20/min` or `5/10s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub calls: Count,
    pub per: Period,
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = r#"expected a rate above zero, such as "20/min" or "5/10s""#;
        let (calls, per) = text.split_once('/').ok_or(EXPECTED)?;
        let per = per.trim();
        let per = match per.starts_with(|first: char| first.is_ascii_digit()) {
            true => per.parse(),
            false => format!("1{per}").parse(),
        };
        Ok(Self { calls: calls.parse().map_err(|_| EXPECTED)?, per: per.map_err(|_| EXPECTED)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_read_as_people_write_them() {
        for (text, seconds) in [("30 s", 30), ("5M", 300), ("1h 30m", 5400), (" 8H ", 28_800)] {
            assert_eq!(text.parse(), Ok(Period::seconds(seconds)), "{text}");
        }
        for text in ["", "30", "0s", "-1s", "2years", "99999999999999999999h"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_tell_decimal_from_binary() {
        for (text, bytes) in [("1 MB", 1_000_000), ("1MiB", 1 << 20), ("4096", 4096)] {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)), "{text}");
        }
        for text in ["", "0", "1.5MiB", "2GiB", "99999999999999999999", "1é"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }

    #[test]
    fn rates_take_a_unit_or_a_period() {
        for (text, calls, seconds) in [("20/min", 20, 60), ("5 / 10s", 5, 10), ("1/day", 1, 86_400)]
        {
            let rate = Rate { calls: Count(calls), per: Period::seconds(seconds) };
            assert_eq!(text.parse(), Ok(rate), "{text}");
        }
        for text in ["20", "0/min", "1/", "1/0s", "x/min"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }
}
