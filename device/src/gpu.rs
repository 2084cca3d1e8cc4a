//! The forms in which both GPU vendors take and give data.

use std::ffi::{CString, c_char, c_int, c_void};

use crate::{Error, Result};

/// A copy of compiled code that is aligned and, in case it is text, terminated.
pub(crate) fn loadable(code: &[u8]) -> Vec<u64> {
    let mut image = vec![0_u64; code.len() / 8 + 1];
    bytemuck::cast_slice_mut(&mut image)[..code.len()].copy_from_slice(code);
    image
}

pub(crate) fn symbol_name(name: &str) -> Result<CString> {
    CString::new(name).map_err(Error::at("a symbol's name"))
}

/// A launch's parameter list. Drivers only read through it.
pub(crate) fn argument_addresses(arguments: &[&[u8]]) -> Vec<*mut c_void> {
    let addresses = arguments.iter().map(|bytes| bytes.as_ptr());
    addresses.map(|start| start.cast_mut().cast()).collect()
}

/// The string that `fill` writes into a buffer of the given length.
pub(crate) fn text(fill: impl FnOnce(*mut c_char, c_int) -> Result<()>) -> Result<String> {
    let mut buffer = [0_u8; 256];
    fill(buffer.as_mut_ptr().cast(), buffer.len() as c_int)?;
    let written = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    Ok(String::from_utf8_lossy(written).into())
}
