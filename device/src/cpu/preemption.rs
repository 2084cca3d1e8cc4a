//! Interrupts a kernel thread that spins in a loop without calls, so that its block's others run.
//!
//! A timer on the OS thread's processor time sends it `SIGURG`, which debuggers pass on silently. If
//! one fiber has run from one tick to the next, the handler yields. It runs on the fiber's stack,
//! where the system has saved all registers, so the fiber later goes on as from any other yield.
//! Only the module's own code is interrupted, never the C library or the scheduler, which may hold
//! locks.
//!
//! Ticks come milliseconds apart, and a block may have a thousand spinning threads. So each yield
//! also starts a short timer for the next thread, until that keeps finding none in the module's code.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{io, mem, ptr};

use super::block;
use super::running::with_current;
use super::signals::{Chained, interrupted_at};
use crate::{Error, Result};

const TICK: Duration = Duration::from_millis(2);
const SHORT_TURN: Duration = Duration::from_micros(100);
/// A short turn may end in the scheduler, above all on a loaded machine.
const MOST_MISSES: u32 = 8;

static SIGNAL: Chained = Chained::new(libc::SIGURG);
/// Their addresses tell the two timers' signals from each other and from the program's.
static TAGS: [u8; 2] = [0, 1];

thread_local! {
    static SHORT_TIMER: Cell<Option<libc::timer_t>> = const { Cell::new(None) };
    /// The worker's `turns` at the last tick.
    static LAST_TURN: Cell<u64> = const { Cell::new(0) };
    /// The short turns in a row that have ended outside the module's code.
    static MISSES: Cell<u32> = const { Cell::new(0) };
}

struct Timer(libc::timer_t);

impl Timer {
    fn new(clock: libc::clockid_t, tag: &'static u8) -> Result<Self> {
        // SAFETY: zeros are a valid event, and the calls touch only their arguments.
        unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = libc::gettid();
            event.sigev_signo = SIGNAL.signal;
            event.sigev_value.sival_ptr = ptr::from_ref(tag).cast_mut().cast();
            let mut timer = ptr::null_mut();
            match libc::timer_create(clock, &mut event, &mut timer) {
                0 => Ok(Self(timer)),
                _ => Err(Error::at("creating a block's timer")(
                    io::Error::last_os_error(),
                )),
            }
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and nothing starts it again.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// # Safety
/// The timer exists.
unsafe fn start(timer: libc::timer_t, first: Duration, interval: Duration) {
    let time = |duration: Duration| libc::timespec {
        tv_sec: 0,
        tv_nsec: duration.subsec_nanos().into(),
    };
    let times = libc::itimerspec {
        it_value: time(first),
        it_interval: time(interval),
    };
    // SAFETY: the caller vouches for the timer.
    unsafe { libc::timer_settime(timer, 0, &times, ptr::null_mut()) };
}

/// While it lives, this thread's fibers are interrupted.
pub(super) struct Preemption {
    _timers: [Timer; 2],
}

impl Preemption {
    pub fn begin() -> Result<Self> {
        // The handler does not return before other fibers have run, which need the signal too.
        SIGNAL.install(on_signal, libc::SA_NODEFER);
        let ticks = Timer::new(libc::CLOCK_THREAD_CPUTIME_ID, &TAGS[0])?;
        let short = Timer::new(libc::CLOCK_MONOTONIC, &TAGS[1])?;
        SHORT_TIMER.set(Some(short.0));
        LAST_TURN.set(0);
        // SAFETY: the set is initialized before it is used, this thread is the library's, and the
        // timer exists.
        unsafe {
            let mut signals = mem::zeroed();
            libc::sigemptyset(&mut signals);
            libc::sigaddset(&mut signals, SIGNAL.signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
            start(ticks.0, TICK, TICK);
        }
        Ok(Self {
            _timers: [ticks, short],
        })
    }
}

impl Drop for Preemption {
    fn drop(&mut self) {
        SHORT_TIMER.set(None);
    }
}

extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes the signal's details. The value is only compared.
    let (code, tag) = unsafe { ((*info).si_code, (*info).si_value().sival_ptr as *const u8) };
    if code != libc::SI_TIMER || !TAGS.as_ptr_range().contains(&tag) {
        // SAFETY: these are this handler's arguments. By default the signal is ignored.
        unsafe { SIGNAL.pass_on(info, context) };
        return;
    }
    // SAFETY: that is this handler's third argument.
    let address = unsafe { interrupted_at(context) };
    let is_short = tag == &raw const TAGS[1];
    let must_yield = with_current(|worker| {
        let turn = worker.turns.load(Ordering::Relaxed);
        let is_due = is_short || LAST_TURN.replace(turn) == turn;
        let code = worker.module.code_start..worker.module.code_end;
        is_due && address.is_some_and(|address| code.contains(&address))
    });
    let (Some(must_yield), Some(timer)) = (must_yield, SHORT_TIMER.get()) else {
        return;
    };
    if must_yield {
        MISSES.set(0);
    } else if !is_short || MISSES.replace(MISSES.get() + 1) >= MOST_MISSES {
        return;
    }
    // SAFETY: the timer exists while it is in the cell. A worker runs the module's code only in a
    // fiber. `errno` is this thread's, and the interrupted code may be about to read it.
    unsafe {
        let errno = *libc::__errno_location();
        start(timer, SHORT_TURN, Duration::ZERO);
        if must_yield {
            block::yield_running_fiber();
        }
        *libc::__errno_location() = errno;
    }
}
