//! The shared library asks the loader to run its constructors first, even before the C library's.
//! The static one's follow those of all shared objects.

use std::ffi::c_int;

use super::elf::{Image, Strings};

unsafe extern "C" {
    static environ: Strings;
}

/// For a constructor: whether the C library's, which set `environ`, have yet to run.
pub(super) fn is_first() -> bool {
    // SAFETY: it is one word, which is only compared.
    unsafe { environ.is_null() }
}

/// Runs the C library's constructors, if they have yet to run. The bindings to the verbs call
/// `dlopen` in theirs, which would otherwise start the C library with no arguments and no
/// environment, for good.
///
/// # Safety
/// The caller is a constructor, and passes on what the loader gave it.
pub(super) unsafe fn start_c_library(argc: c_int, argv: Strings, environment: Strings) {
    if !is_first() {
        return;
    }
    // SAFETY: no other thread loads an object while a constructor runs.
    let objects = unsafe { Image::of_executable().objects() };
    let c_library = objects.filter(|object| object.is_one_of(&["libc.so"]));
    for constructor in c_library.flat_map(|object| object.constructors()) {
        // SAFETY: they only note their arguments and the processor's features, so the loader may
        // call them again.
        unsafe { constructor(argc, argv, environment) };
    }
}
