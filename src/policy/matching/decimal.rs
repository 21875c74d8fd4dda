//! Comparing numbers by their text, so that none is rounded into range.

use std::cmp::Ordering;

/// `0.DIGITS` times ten to the `exponent`, with no zero at either end of the digits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    sign: Ordering,
    exponent: i64,
    digits: String,
}

impl Decimal {
    /// Reads a JSON number. Returns `None` if its exponent is absurd.
    pub fn parse(text: &str) -> Option<Self> {
        let (sign, unsigned) =
            text.strip_prefix('-').map_or((Ordering::Greater, text), |rest| (Ordering::Less, rest));
        let (mantissa, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = format!("{whole}{fraction}");
        if !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_start_matches('0');
        if significant.is_empty() {
            return Some(Self { sign: Ordering::Equal, exponent: 0, digits: String::new() });
        }
        let point = i64::try_from(significant.len()).ok()? - i64::try_from(fraction.len()).ok()?;
        let exponent = point + i64::from(power.parse::<i32>().ok()?);
        Some(Self { sign, exponent, digits: significant.trim_end_matches('0').to_owned() })
    }

    /// Returns what a program that reads numbers as doubles makes of the text.
    pub fn rounded(text: &str) -> Option<Self> {
        Self::parse(&format!("{:e}", text.parse::<f64>().ok()?))
    }

    pub fn as_integer(&self) -> Option<i64> {
        let width = usize::try_from(self.exponent).ok().filter(|width| *width <= 19)?;
        let minus = if self.sign.is_lt() { "-" } else { "" };
        let text = format!("{minus}0{:0<width$}", self.digits);
        text.parse().ok().filter(|_| self.digits.len() <= width)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign.is_lt() { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Decimal {
        Decimal::parse(text).unwrap()
    }

    #[test]
    fn numbers_compare_by_exact_value() {
        let rising = "-1e3 -2 -1.5 -1e-400 0 1e-400 0.05 0.5 1 500 500.00000000000000001 \
            9007199254740992 9007199254740993 1e300";
        assert!(rising.split(' ').map(number).is_sorted_by(|a, b| a < b));
        for (a, b) in [("-0", "0.0e5"), ("100", "1E+2"), ("1.50", "0.015e2")] {
            assert_eq!(number(a), number(b));
        }
    }

    #[test]
    fn only_whole_numbers_are_integers() {
        let found = ["0", "-7.0", "12e2", "1.5", "1e19", "1e-1"].map(|n| number(n).as_integer());
        assert_eq!(found, [Some(0), Some(-7), Some(1200), None, None, None]);
    }
}
