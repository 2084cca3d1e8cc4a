//! The kinds of a kernel's parameters and of a launch's arguments.

use std::any::TypeId;
use std::collections::HashMap;
use std::ffi::CStr;
use std::fmt;

/// What an [`Argument`](crate::Argument) is, as far as a launch compares it with its parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentKind {
    /// An address in the kernel.
    Pointer,
    /// An integer, an enum or a `bool`. It may stand for a pointer too.
    Integer,
    /// A `float` or a `double`.
    Float,
    /// Anything else, such as a struct. Only its size is compared.
    Other,
}

impl ArgumentKind {
    pub(super) fn of<T: 'static>() -> Self {
        macro_rules! is_among {
            ($($type:ty),*) => { [$(TypeId::of::<$type>()),*].contains(&TypeId::of::<T>()) };
        }
        if is_among!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize) {
            Self::Integer
        } else if is_among!(f32, f64) {
            Self::Float
        } else {
            Self::Other
        }
    }

    /// Rust's pointers are not `Pod`, so a program passes other addresses as integers.
    pub(super) fn suits(self, parameter: Self) -> bool {
        matches!(
            (self, parameter),
            (Self::Other, _) | (_, Self::Other) | (Self::Integer, Self::Pointer)
        ) || self == parameter
    }
}

impl fmt::Display for ArgumentKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Pointer => "a pointer",
            Self::Integer => "an integer",
            Self::Float => "a floating-point number",
            Self::Other => "a struct",
        })
    }
}

/// Each kernel's parameters, by its name.
pub(super) type Signatures = HashMap<String, Vec<ArgumentKind>>;

/// Reads the text that `cpu_entry.hpp` leaves in a module's code for the CPU: this prefix, a
/// kernel's name, a zero, a letter for each parameter, and a zero. No GPU driver tells the kinds.
pub(super) fn signatures_in(mut code: &[u8]) -> Signatures {
    let kind = |letter| match letter {
        'p' => ArgumentKind::Pointer,
        'i' => ArgumentKind::Integer,
        'f' => ArgumentKind::Float,
        _ => ArgumentKind::Other,
    };
    let mut signatures = Signatures::new();
    while let Some(rest) = after(code, b"rocshmem signature of ") {
        code = rest;
        if let Some((name, letters)) =
            text(rest).and_then(|name| Some((name, text(&rest[name.len() + 1..])?)))
        {
            signatures.insert(name.into(), letters.chars().map(kind).collect());
        }
    }
    signatures
}

fn text(bytes: &[u8]) -> Option<&str> {
    CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()
}

/// What follows the first `prefix`. The C library's search is fast in a debug build too.
fn after<'a>(bytes: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let start = bytes.as_ptr();
    // SAFETY: it reads only the two slices.
    let found = unsafe {
        libc::memmem(
            start.cast(),
            bytes.len(),
            prefix.as_ptr().cast(),
            prefix.len(),
        )
    };
    (!found.is_null()).then(|| &bytes[found as usize - start as usize + prefix.len()..])
}
