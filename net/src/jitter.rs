//! `ROCSHMEM_NET_JITTER`: requests are held back, and writes change places, as on a network with
//! adaptive routing.

use std::time::{Duration, Instant};

use crate::{Op, Request};

/// Lets the requests of one source pile up, so that there is something to reorder.
#[derive(Default)]
pub(crate) struct Hold {
    until: Option<Instant>,
}

impl Hold {
    /// Whether the requests that are waiting may go on. The first call starts a random time of up
    /// to `jitter`.
    pub fn is_over(&mut self, jitter: Option<Duration>) -> bool {
        let Some(jitter) = jitter else {
            return true;
        };
        let now = Instant::now();
        self.until
            .get_or_insert_with(|| now + jitter.mul_f32(fastrand::f32()));
        self.until.take_if(|until| *until <= now).is_some()
    }
}

/// Reorders each run of writes that has no fence in it.
pub(crate) fn shuffle_writes<T>(batch: &mut [T], request_of: impl Fn(&T) -> &Request) {
    let is_fixed = |item: &T| {
        let request = request_of(item);
        request.fenced || !matches!(request.op, Op::Write { .. } | Op::WriteInline { .. })
    };
    batch.split_mut(is_fixed).for_each(fastrand::shuffle);
}
