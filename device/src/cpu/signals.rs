//! Signal handlers that leave the program's own in force.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

pub(super) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// A signal, and what the program had chosen for it.
pub(super) struct Chained {
    pub signal: c_int,
    earlier: OnceLock<libc::sigaction>,
}

impl Chained {
    pub const fn new(signal: c_int) -> Self {
        Self {
            signal,
            earlier: OnceLock::new(),
        }
    }

    /// Only the first call does anything. The handler stays for good, since a later one of the
    /// program's may pass signals on to it.
    pub fn install(&self, handler: Handler, flags: c_int) {
        let mut is_first = false;
        // SAFETY: all zeros is a valid action, the calls touch only their arguments, and `handler`
        // has the form that `SA_SIGINFO` asks for.
        unsafe {
            let earlier = self.earlier.get_or_init(|| {
                let mut earlier = mem::zeroed();
                libc::sigaction(self.signal, ptr::null(), &mut earlier);
                is_first = true;
                earlier
            });
            if is_first {
                let mut action = *earlier;
                action.sa_sigaction = handler as usize;
                action.sa_flags = flags | libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(self.signal, &action, ptr::null_mut());
            }
        }
    }

    /// Calls the program's handler. If it had none, gives its `SIG_DFL` or `SIG_IGN`.
    ///
    /// # Safety
    /// The arguments are those of a handler of this signal.
    pub unsafe fn pass_on(
        &self,
        info: *mut libc::siginfo_t,
        context: *mut c_void,
    ) -> Option<usize> {
        let earlier = self.earlier.get()?;
        let function = earlier.sa_sigaction;
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&function) {
            return Some(function);
        }
        // SAFETY: the flags say which form the program's handler has, and how it is to be called.
        unsafe {
            if earlier.sa_flags & libc::SA_RESETHAND != 0 {
                libc::signal(self.signal, libc::SIG_DFL);
            }
            match earlier.sa_flags & libc::SA_SIGINFO {
                0 => mem::transmute::<usize, extern "C" fn(c_int)>(function)(self.signal),
                _ => mem::transmute::<usize, Handler>(function)(self.signal, info, context),
            }
        }
        None
    }
}

/// The address of the instruction that a signal has interrupted, where that is known.
///
/// # Safety
/// `context` is a handler's third argument.
pub(super) unsafe fn interrupted_at(context: *mut c_void) -> Option<u64> {
    // SAFETY: that argument is such a struct.
    let _registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    return Some(_registers.gregs[libc::REG_RIP as usize] as u64);
    #[cfg(target_arch = "aarch64")]
    return Some(_registers.pc);
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    None
}
