//! One shared library that plays the GPU vendors' drivers, under their file names.
//!
//! It keeps the state that their manuals describe, and runs no kernel. A call that a manual forbids
//! fails and is counted, so a test also sees those whose status the caller drops. A call that the
//! machine cannot serve just fails. Device memory is in files, and its addresses are inaccessible
//! to the host, as on a GPU.

#![allow(non_snake_case, reason = "the functions have the vendors' names")]

/// Exports functions of a driver. Each body gets the locked `State`, and gives an `Outcome`.
macro_rules! entry_points {
    ($(fn $name:ident($state:pat_param $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            crate::state::serve(stringify!($name), |$state| {
                $body;
                Ok(())
            })
        }
    )*};
}

mod cuda;
#[cfg(feature = "hip")]
mod hip;
mod machine;
mod memory;
mod nvml;
mod state;
