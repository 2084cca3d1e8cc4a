//! AddressSanitizer's interface, if the program has its runtime.

use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::sync::LazyLock;

type Mark = unsafe extern "C" fn(u64, usize);

/// The runtime's functions.
pub struct Sanitizer {
    poison: Mark,
    unpoison: Mark,
    on_death: unsafe extern "C" fn(extern "C" fn()),
    bad_address: unsafe extern "C" fn() -> usize,
}

fn function(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name ends in a zero.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    (!address.is_null()).then_some(address)
}

impl Sanitizer {
    /// `None` in a program without it.
    pub fn get() -> Option<&'static Self> {
        #[allow(
            clippy::missing_transmute_annotations,
            reason = "the fields have the types"
        )]
        // SAFETY: the sanitizer's headers declare these functions so.
        static FOUND: LazyLock<Option<Sanitizer>> = LazyLock::new(|| unsafe {
            Some(Sanitizer {
                poison: transmute(function(c"__asan_poison_memory_region")?),
                unpoison: transmute(function(c"__asan_unpoison_memory_region")?),
                on_death: transmute(function(c"__sanitizer_set_death_callback")?),
                bad_address: transmute(function(c"__asan_get_report_address")?),
            })
        });
        FOUND.as_ref()
    }

    /// Makes an access to the range an error, or allows it again.
    ///
    /// # Safety
    /// The caller has reserved these addresses, and allows them again before it gives them up.
    pub unsafe fn set_poisoned(&self, address: u64, bytes: usize, is_poisoned: bool) {
        let mark = if is_poisoned {
            self.poison
        } else {
            self.unpoison
        };
        // SAFETY: the range is the caller's.
        unsafe { mark(address, bytes) }
    }

    /// Makes its report of an error in a kernel end with the line that any crash gets.
    pub(super) fn name_kernels(&self) {
        extern "C" fn on_death() {
            // SAFETY: it only reads the sanitizer's own state.
            let address = Sanitizer::get().map_or(0, |found| unsafe { (found.bad_address)() });
            super::crash::report(format_args!(
                "an invalid access to address {address:#x} (AddressSanitizer)"
            ));
        }
        // SAFETY: the function takes nothing, and stays loaded.
        unsafe { (self.on_death)(on_death) }
    }
}
