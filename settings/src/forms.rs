//! The forms that values take, and how each is parsed and shown.

use std::{fmt, marker::PhantomData, time::Duration};

const MASK: &str = "(hidden)";

/// One syntax of values. The table gives each setting a form.
pub(crate) trait Form {
    type Value;
    /// Completes "expected …" in an error.
    const ACCEPTED: &'static str;

    /// `text` is trimmed and not empty.
    fn parse(text: &str) -> Option<Self::Value>;
    fn show(value: &Self::Value) -> String;

    /// Whether some text gives this value.
    fn allows(value: &Self::Value) -> bool {
        Self::parse(&Self::show(value)).is_some()
    }

    /// How an error quotes a value that was refused.
    fn quote(text: &str) -> String {
        text.to_owned()
    }
}

/// A setting that may have no value.
pub(crate) struct Optional<F>(PhantomData<F>);

impl<F: Form> Form for Optional<F> {
    type Value = Option<F::Value>;
    const ACCEPTED: &'static str = F::ACCEPTED;

    fn parse(text: &str) -> Option<Self::Value> {
        F::parse(text).map(Some)
    }

    fn show(value: &Self::Value) -> String {
        value.as_ref().map_or_else(|| "unset".to_owned(), F::show)
    }

    fn allows(value: &Self::Value) -> bool {
        value.as_ref().is_none_or(F::allows)
    }

    fn quote(text: &str) -> String {
        F::quote(text)
    }
}

/// Defines a form whose values are shown by their `Display`.
macro_rules! plain_form {
    ($name:ident: $value:ty, $accepted:literal, $parse:expr) => {
        pub(crate) struct $name;

        impl Form for $name {
            type Value = $value;
            const ACCEPTED: &'static str = $accepted;

            fn parse(text: &str) -> Option<$value> {
                $parse(text)
            }

            fn show(value: &$value) -> String {
                value.to_string()
            }
        }
    };
}

plain_form!(Flag: bool, "1, true, yes or on; or 0, false, no or off", |text: &str| {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
});
plain_form!(Text: String, "text in UTF-8", |text: &str| Some(text.to_owned()));
plain_form!(Index: usize, "a whole number", |text: &str| text.parse().ok());
plain_form!(Seed: u64, "a whole number below 2^64", |text: &str| text.parse().ok());
plain_form!(Count: usize, "a whole number above 0", |text: &str| {
    text.parse().ok().filter(|&count| count > 0)
});
plain_form!(PoolSize: usize, "a whole number from 0 to 65535", |text: &str| {
    text.parse::<u16>().ok().map(usize::from)
});
plain_form!(WaveSize: u32, "32 or 64", |text: &str| {
    text.parse().ok().filter(|size| matches!(size, 32 | 64))
});
plain_form!(Address: String, "HOST:PORT, such as node1:29600 or [::1]:29600", |text: &str| {
    let (host, port) = text.rsplit_once(':')?;
    (!host.is_empty() && port.parse::<u16>().ok()? > 0).then(|| text.to_owned())
});
plain_form!(Byte: u8, "a whole number from 0 to 255", |text: &str| text.parse().ok());
plain_form!(ServiceLevel: u8, "a whole number from 0 to 15", |text: &str| {
    text.parse().ok().filter(|&level| level < 16)
});
plain_form!(AckTimeout: u8, "a whole number from 1 to 31", |text: &str| {
    text.parse().ok().filter(|exponent| (1..32).contains(exponent))
});
plain_form!(RetryCount: u8, "a whole number from 0 to 7", |text: &str| {
    text.parse().ok().filter(|&count| count < 8)
});

pub(crate) struct PartitionKey;

impl Form for PartitionKey {
    type Value = u16;
    const ACCEPTED: &'static str = "a partition key in hexadecimal, such as 0x8001";

    fn parse(text: &str) -> Option<u16> {
        let key = u16::from_str_radix(text.to_ascii_lowercase().strip_prefix("0x")?, 16).ok()?;
        // The top bit is the kind of membership, and partition 0 does not exist.
        (key & 0x7fff != 0).then_some(key)
    }

    fn show(key: &u16) -> String {
        format!("{key:#06x}")
    }
}

pub(crate) struct Seconds;

impl Form for Seconds {
    type Value = Duration;
    const ACCEPTED: &'static str = "seconds above 0, such as 30 or 0.5";

    fn parse(text: &str) -> Option<Duration> {
        let seconds = text.strip_suffix(['s', 'S']).unwrap_or(text).trim_end();
        let duration = Duration::try_from_secs_f64(seconds.parse().ok()?).ok()?;
        (!duration.is_zero()).then_some(duration)
    }

    fn show(value: &Duration) -> String {
        format!("{} s", value.as_secs_f64())
    }

    // The longest durations do not survive being shown.
    fn allows(value: &Duration) -> bool {
        !value.is_zero()
    }
}

/// Each is 1,024 times the one before, as in OpenSHMEM.
const SIZE_SUFFIXES: [char; 4] = ['k', 'm', 'g', 't'];

/// Parses a number of bytes as OpenSHMEM defines `SHMEM_SYMMETRIC_SIZE`: a number, which may be 0
/// or have a fraction, and an optional K, M, G or T. Whatever follows that suffix is ignored.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(SIZE_SUFFIXES).unwrap_or(text.len()));
    scale(number, unit)
}

/// `number` times the suffix that `unit` starts with, if any, rounded up.
fn scale(number: &str, unit: &str) -> Option<u64> {
    let suffix = SIZE_SUFFIXES.iter().position(|&s| unit.starts_with(s));
    let factor: u64 = suffix.map_or(1, |index| 1024 << (10 * index));
    // A float would round whole numbers above 2^53.
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(factor);
    }
    let bytes = (number.parse::<f64>().ok()? * factor as f64).ceil();
    (bytes >= 0.0 && bytes < u64::MAX as f64).then_some(bytes as u64)
}

/// A number of bytes. Unlike [`parse_size`], it refuses 0 and a misspelt unit.
pub(crate) struct Size;

impl Form for Size {
    type Value = u64;
    const ACCEPTED: &'static str =
        "a size above 0 and below 2^64 bytes, such as 512M, 1GiB, 1.5g or 1048576";

    fn parse(text: &str) -> Option<u64> {
        let text = text.to_ascii_lowercase();
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit = &text[number.len()..];
        let is_unit = match unit.strip_prefix(SIZE_SUFFIXES) {
            Some(rest) => matches!(rest, "" | "b" | "i" | "ib"),
            None => matches!(unit, "" | "b"),
        };
        scale(number.trim_end(), unit).filter(|&bytes| is_unit && bytes > 0)
    }

    fn show(bytes: &u64) -> String {
        let power = (bytes.trailing_zeros() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        format!("{} {unit}", bytes >> (10 * power))
    }
}

/// Text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Wraps `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl Form for Secret {
    type Value = Self;
    const ACCEPTED: &'static str = Text::ACCEPTED;

    fn parse(text: &str) -> Option<Self> {
        Some(Self::new(text))
    }

    fn show(_: &Self) -> String {
        MASK.to_owned()
    }

    fn quote(_: &str) -> String {
        MASK.to_owned()
    }
}

/// A size, with 0 for none.
pub(crate) struct SizeOrUnset;

impl Form for SizeOrUnset {
    type Value = u64;
    const ACCEPTED: &'static str = Size::ACCEPTED;

    fn parse(text: &str) -> Option<u64> {
        Size::parse(text)
    }

    fn show(&bytes: &u64) -> String {
        Optional::<Size>::show(&(bytes > 0).then_some(bytes))
    }

    fn allows(_: &u64) -> bool {
        true
    }
}
