//! Numbers as spreadsheets write them: `1,234.5`, `1.234,5`, `1 234`, `1.07E+09`.

/// Which decimal mark a file uses, as far as its numbers show that.
#[derive(Clone, Copy, Default)]
pub struct Style {
    point: bool,
    comma: bool,
    /// Whether a point or a comma occurs in a column of whole numbers. Without other evidence, that mark is taken as the thousands separator.
    grouping_point: bool,
    grouping_comma: bool,
    /// In a comma-separated file, a single point is a decimal point.
    comma_separated: bool,
}

/// A number's parts, before its marks are given a meaning.
struct Parts<'a> {
    mantissa: std::borrow::Cow<'a, str>,
    exponent: Option<&'a str>,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Self {
        let (mantissa, exponent) = text
            .split_once(['e', 'E'])
            .map_or((text, None), |(m, e)| (m, Some(e)));
        // Thousands separators other than point and comma. U+FFFD is what a no-break space decodes to in a file that is not UTF-8.
        const SPACERS: [char; 7] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’', '\u{fffd}'];
        let spaced = mantissa.contains(SPACERS) && {
            let whole = mantissa.split(['.', ',']).next().unwrap_or_default();
            is_grouped(whole.split(SPACERS))
        };
        Self {
            mantissa: if spaced {
                mantissa.replace(SPACERS, "").into()
            } else {
                mantissa.into()
            },
            exponent,
        }
    }

    /// The decimal mark, if this number alone shows which it is.
    fn mark(&self) -> Option<char> {
        let last = self.mantissa.chars().rfind(|c| ".,".contains(*c))?;
        let once = self.mantissa.matches(last).count() == 1;
        if !once {
            Some(other(last))
        } else if self.exponent.is_some()
            || self.mantissa.contains(other(last))
            || !is_grouped(self.mantissa.split(last))
        {
            Some(last)
        } else {
            None
        }
    }
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// One to three digits, and then groups of three.
fn is_grouped<'a>(groups: impl Iterator<Item = &'a str>) -> bool {
    match groups.collect::<Vec<_>>()[..] {
        [] | [_] => true,
        [first, ref rest @ ..] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && rest.iter().all(|group| group.len() == 3)
        }
    }
}

impl Style {
    pub fn new(delimiter: u8) -> Self {
        Self {
            comma_separated: delimiter == b',',
            ..Self::default()
        }
    }

    pub fn observe(&mut self, text: &str, whole: bool) {
        if !text.contains(['.', ',']) {
            return;
        }
        match Parts::of(text).mark() {
            Some('.') => self.point = true,
            Some(_) => self.comma = true,
            None if whole && !text.ends_with("000") => {
                self.grouping_point |= text.contains('.');
                self.grouping_comma |= text.contains(',');
            }
            None => {}
        }
    }

    /// The decimal mark for an ambiguous number such as `1.234`.
    fn mark(&self, mantissa: &str) -> Option<char> {
        match (
            self.point || self.grouping_comma,
            self.comma || self.grouping_point,
        ) {
            (true, false) => Some('.'),
            (false, true) => Some(','),
            (false, false) if self.comma_separated && mantissa.contains('.') => Some('.'),
            _ => None,
        }
    }

    /// Parses a number. Returns `None` for an empty field. An error is a phrase that is printed after the field's text.
    pub fn real(&self, text: &str) -> Result<Option<f64>, &'static str> {
        const NOT_A_NUMBER: &str = "is not a number of 0 or more";
        let in_range = |text: &str| {
            text.parse()
                .ok()
                .filter(|value| (0.0..1e19).contains(value))
        };
        // Only a point before three digits can be a thousands separator.
        let is_plain = text.bytes().rev().nth(3) != Some(b'.');
        if let Some(value) = in_range(text).filter(|_| is_plain) {
            return Ok(Some(value));
        }
        if ["", "-", "na", "n/a", "#n/a", "nan", "null", "none"]
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word))
        {
            return Ok(None);
        }
        let parts = Parts::of(text);
        let mut plain = parts.mantissa.to_string();
        if plain.contains(['.', ',']) {
            let mark = parts.mark().or_else(|| self.mark(&plain)).ok_or(
                "is ambiguous: its mark may be decimal or a thousands separator; save the file without thousands separators",
            )?;
            let (whole, fraction) = plain.split_once(mark).unwrap_or((&plain, ""));
            if !is_grouped(whole.split(other(mark))) {
                return Err(NOT_A_NUMBER);
            }
            plain = format!("{}.{fraction}", whole.replace(other(mark), ""));
        }
        if let Some(exponent) = parts.exponent {
            plain = format!("{plain}e{exponent}");
        }
        in_range(&plain).map(Some).ok_or(NOT_A_NUMBER)
    }

    pub fn whole(&self, text: &str) -> Result<Option<u64>, &'static str> {
        if let Ok(plain) = text.parse() {
            return Ok(Some(plain));
        }
        match self.real(text)? {
            Some(value) if value.fract() != 0.0 => Err("is not a whole number"),
            value => Ok(value.map(|value| value as u64)),
        }
    }

    /// A size. A spreadsheet shortens 1073741824 to 1.07E+09, so a number in that form is taken
    /// for the round binary size that it could have come from, if there is exactly one.
    pub fn size(&self, text: &str) -> Result<Option<u64>, &'static str> {
        let Some(value) = self.whole(text)? else {
            return Ok(None);
        };
        let parts = Parts::of(text);
        let digits = parts
            .mantissa
            .trim_start_matches(['0', '.', ','])
            .bytes()
            .filter(u8::is_ascii_digit)
            .count() as u32;
        let lost = (value.max(1).ilog10() + 1).saturating_sub(digits);
        // A mantissa such as that of 1e+06 or 1.00E+06 is a round decimal size, written in full.
        let round_decimal = value.to_string().trim_end_matches('0').len() == 1 && digits <= 3;
        if parts.exponent.is_none() || lost == 0 || round_decimal {
            return Ok(Some(value));
        }
        let slack = 10u64.pow(lost) / 2;
        let candidates = [1u64, 3, 5, 7]
            .into_iter()
            .flat_map(|odd| (0..60).map(move |shift| odd << shift));
        match candidates
            .filter(|size| size.abs_diff(value) <= slack)
            .collect::<Vec<_>>()[..]
        {
            [size] => Ok(Some(size)),
            _ if value.to_string().trim_end_matches('0').len() as u32 + 2 <= digits => {
                Ok(Some(value))
            }
            _ => Err(
                "has lost digits; format the column as a number with no decimals, and save it again",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn shortened_sizes_are_restored_or_refused() {
        let size = |text| Style::new(b';').size(text);
        for (text, bytes) in [
            ("1.07E+09", 1 << 30),
            ("1,61E+09", 3 << 29),
            ("4.10E+03", 4096),
            ("1.074E+09", 1 << 30),
            ("3.00E+03", 3000),
            ("1e+06", 1_000_000),
            ("1.500000E+07", 15_000_000),
            ("1.00E+00", 1),
            ("4096.0", 4096),
        ] {
            assert_eq!(size(text), Ok(Some(bytes)), "{text}");
        }
        assert!(size("1.23E+09").unwrap_err().contains("lost digits"));
    }

    #[test]
    fn a_lone_mark_needs_evidence() {
        let mut style = Style::new(b';');
        assert!(style.real("1.234").unwrap_err().contains("ambiguous"));
        style.observe("12,5", false);
        assert_eq!(
            [style.real("1.234"), style.real("1,234")],
            [Ok(Some(1234.0)), Ok(Some(1.234))]
        );
        for nonsense in ["1.2.3", "12 34", "-5", "inf", "1e999", "1,23,4", "."] {
            assert!(style.real(nonsense).is_err(), "{nonsense}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_locale_is_misread(
            tenths in prop::collection::vec(0..100_000_000_000u64, 1..6),
            shrink in 0..10u32,
            (group, decimal) in prop::sample::select(vec![("", "."), ("", ","), (",", "."), (".", ","), ("\u{a0}", ","), ("'", ".")]),
        ) {
            let tenths: Vec<_> = tenths.iter().map(|value| value / 10u64.pow(shrink)).collect();
            let write = |tenths: &u64| {
                let digits = (tenths / 10).to_string();
                let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
                groups.join(group) + &if tenths.is_multiple_of(10) { String::new() } else { format!("{decimal}{}", tenths % 10) }
            };
            let mut style = Style::new(b';');
            tenths.iter().for_each(|value| style.observe(&write(value), false));
            for value in &tenths {
                match style.real(&write(value)) {
                    Ok(read) => prop_assert_eq!(read, Some(*value as f64 / 10.0)),
                    Err(cause) => prop_assert!(cause.contains("ambiguous") && tenths.iter().all(|v| v % 10 == 0)),
                }
            }
        }

        #[test]
        fn any_text_gives_a_number_or_an_error(text in "[0-9.,eE+ '’-]{0,24}") {
            let style = Style::new(b',');
            prop_assert!(style.real(&text).ok().flatten().is_none_or(|value| value >= 0.0));
            prop_assert!(style.size(&text).is_err() || style.whole(&text).is_ok());
        }
    }
}
