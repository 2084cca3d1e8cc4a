//! The proxy thread. It plays the NIC for kernels' queues, takes host calls, and drives the engine.
//!
//! In each turn it adopts new [`Regions`], decodes the WQEs up to each doorbell record, posts host
//! calls and then those WQEs, and lets the engine make progress. An engine completes a peer's
//! requests in the order of posting, so a FIFO for each peer tells what each completion means: a CQE
//! to write, or a host call to release. Once the job has failed, nothing more is posted.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;
use rocshmem_abi::{COMPLETION_ERROR, COMPLETION_OK, SYNDROME_FLUSHED, SYNDROME_RETRIES_EXCEEDED};
use rocshmem_device::cpu::{catch_panic, give_way};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::host::{CallGuard, Control, HostCall, Recipient};
use crate::jitter::{Hold, shuffle_writes};
use crate::naps::{Naps, thread_time};
use crate::staging::StagedResult;
use crate::wqe::{Decoded, decode};
use crate::{Bounce, Engine, Error, Regions, Request, Result, Rings, TargetPe};

/// The proxy polls this long after its last work, and then naps.
const ALERT_TIME: Duration = Duration::from_millis(1);

/// What the proxy thread is started with.
pub struct ProxyConfig {
    /// An engine that is connected.
    pub engine: Box<dyn Engine>,
    /// The queues that it reads.
    pub rings: Arc<Rings>,
    /// As in the engine's [`Setup`](crate::Setup).
    pub target: Arc<dyn TargetPe>,
    /// The number of PEs.
    pub n_pes: usize,
    /// For testing: holds requests back for up to this long, and reorders what it may.
    pub jitter: Option<Duration>,
    /// Makes a NIC's writes visible to running kernels, where they are not by themselves.
    pub flush: Option<Box<dyn Fn() -> Result<()> + Send>>,
    /// Fails the job.
    pub fail: Box<dyn Fn(&Error) + Send>,
}

/// The proxy's side of a queue.
struct Reader {
    /// WQEs that have been read.
    fetched: u32,
    /// Completions that have been written.
    reported: u32,
    /// The end of the WQEs that the next completion will cover.
    finished: Option<u32>,
    /// Not yet taken by the engine; each with the end of the WQEs that complete with it.
    waiting: VecDeque<(Request, Option<u32>)>,
    /// How many of those are known to precede the host's queued fences.
    cleared: usize,
    hold: Hold,
}

/// What to do when a request is complete.
enum OnCompletion {
    Nothing,
    Report { ring: usize, end: u32 },
    Host(CallGuard),
}

pub(crate) struct Worker {
    config: ProxyConfig,
    regions: Arc<Regions>,
    readers: Vec<Reader>,
    /// By peer, in the order of posting.
    in_flight: Vec<VecDeque<(Option<StagedResult>, OnCompletion)>>,
    calls: Receiver<HostCall>,
    /// Host calls that the engine has not yet taken.
    waiting_calls: VecDeque<HostCall>,
    call_hold: Hold,
    /// The host's fences so far, and how many of them each peer has been sent.
    fences: u64,
    fences_sent: Vec<u64>,
    control: Arc<Control>,
    bounce: Arc<Bounce>,
}

impl Worker {
    pub fn new(
        mut config: ProxyConfig,
        calls: Receiver<HostCall>,
        control: Arc<Control>,
        bounce: Arc<Bounce>,
    ) -> Self {
        let regions = control.regions.read().clone();
        config.engine.set_regions(regions.clone());
        let reader = |_| Reader {
            fetched: config.rings.first(),
            reported: config.rings.first(),
            finished: None,
            waiting: VecDeque::new(),
            cleared: 0,
            hold: Hold::default(),
        };
        Self {
            regions,
            readers: (0..config.rings.len()).map(reader).collect(),
            in_flight: (0..config.n_pes).map(|_| VecDeque::new()).collect(),
            calls,
            waiting_calls: VecDeque::new(),
            call_hold: Hold::default(),
            fences: 0,
            fences_sent: vec![0; config.n_pes],
            control,
            bounce,
            config,
        }
    }

    /// Gives the engine back, which keeps its links open: a closed link would compete with the
    /// true cause of a failure.
    pub fn run(mut self) -> Box<dyn Engine> {
        let outcome = catch_panic("proxy", || self.serve());
        let outcome = outcome.unwrap_or_else(|panic| Err(Error::Local(panic.0)));
        if outcome.is_err() || self.config.target.has_failed() {
            self.config.engine.seal();
        }
        if let Err(error) = outcome {
            (self.config.fail)(&error);
            self.report_error(&error);
        }
        self.config.engine
    }

    fn serve(&mut self) -> Result<()> {
        let (mut last_work, mut naps) = (Instant::now(), Naps::default());
        while !self.control.is_stopping() && !self.config.target.has_failed() {
            if self.turn()? {
                last_work = Instant::now();
                continue;
            }
            match last_work.elapsed() {
                idle if idle < ALERT_TIME && give_way() => {}
                idle => {
                    let expects_kernels = self.control.expects_kernels.load(Ordering::Relaxed);
                    if self.nap(naps.next(last_work, idle, expects_kernels, thread_time)) {
                        last_work = Instant::now();
                    }
                }
            }
        }
        Ok(())
    }

    /// Does one round of all its work, and says whether there was any.
    fn turn(&mut self) -> Result<bool> {
        // Acquire: pairs with the release in `Proxy::change_regions`.
        if self.control.has_new_regions.load(Ordering::Acquire) {
            self.regions = self.control.regions.read().clone();
            self.config.engine.set_regions(self.regions.clone());
            // Release: earlier turns' accesses come before the caller unmaps what it has removed.
            self.control.has_new_regions.store(false, Ordering::Release);
        }
        let mut worked = false;
        for ring in 0..self.readers.len() {
            worked |= self.fetch(ring)?;
        }
        worked |= self.post_calls()?;
        // New WQEs may have come after a host's fence, whose earlier calls are still waiting. Older
        // ones go on, since the engine may refuse those calls until it has taken them.
        if self.control.queued_fences.load(Ordering::Relaxed) == 0 {
            (self.readers.iter_mut()).for_each(|reader| reader.cleared = reader.waiting.len());
        }
        (0..self.readers.len()).try_for_each(|ring| self.post_entries(ring))?;
        // After a failure, kernels run on with garbage, which the WQEs just read may carry.
        if self.config.target.has_failed() {
            return Ok(true);
        }
        worked |= self.complete()?;
        // A kernel that waits for a word cannot ask for the flush that would show it.
        self.flush()?;
        Ok(worked)
    }

    fn flush(&self) -> Result<()> {
        self.config.flush.as_ref().map_or(Ok(()), |flush| flush())
    }

    fn post_calls(&mut self) -> Result<bool> {
        let (count, jitter) = (self.calls.len(), self.config.jitter);
        if count > 0 && self.waiting_calls.is_empty() && self.call_hold.is_over(jitter) {
            self.waiting_calls.extend(self.calls.try_iter().take(count));
            if jitter.is_some() {
                shuffle_writes(self.waiting_calls.make_contiguous(), |call| &call.request);
            }
        }
        let mut worked = false;
        while let Some(call) = self.waiting_calls.pop_front() {
            match call.to {
                Recipient::Peer(pe) if self.post(pe, call.request)? => {
                    let result = StagedResult::of(&call.request.op);
                    self.in_flight[pe].push_back((result, OnCompletion::Host(call.guard)));
                }
                Recipient::Peer(_) => {
                    self.waiting_calls.push_front(call);
                    break;
                }
                Recipient::DirectPeers => {
                    let peers = self.config.engine.take_direct_peers().into_iter();
                    self.waiting_calls
                        .extend(peers.map(|pe| call.repeat_for(pe)));
                }
                Recipient::Fence => {
                    self.fences += 1;
                    self.control.queued_fences.fetch_sub(1, Ordering::Relaxed);
                }
            }
            worked = true;
        }
        Ok(worked)
    }

    /// Says whether the engine has taken it.
    fn post(&mut self, pe: usize, mut request: Request) -> Result<bool> {
        request.fenced |= self.fences_sent[pe] != self.fences;
        let is_taken = self.config.engine.post(pe, &request)?;
        if is_taken {
            self.fences_sent[pe] = self.fences;
        }
        Ok(is_taken)
    }

    fn fetch(&mut self, ring: usize) -> Result<bool> {
        let rings = &self.config.rings;
        let reader = &mut self.readers[ring];
        let count = rings.posted_after(ring, reader.fetched);
        if count == 0 || !reader.hold.is_over(self.config.jitter) {
            return Ok(false);
        }
        let (pe, start) = (rings.peer(ring), reader.fetched);
        let malformed =
            |why| Error::Local(format!("a kernel's request to PE {pe} is malformed: {why}"));
        reader.fetched = start.wrapping_add(count);
        let unfinished = reader.fetched.wrapping_sub(rings.completed(ring));
        if unfinished > rings.depth() {
            return Err(malformed("it overruns its queue"));
        }
        // A kernel will soon need these slots, so the peer must not put off its answers.
        let is_filling = unfinished >= rings.depth() / 4;
        let (older, mut flushes) = (reader.waiting.len(), false);
        for index in (0..count).map(|step| start.wrapping_add(step)) {
            let entry = rings.entry(ring, index);
            let decoded = decode(&entry, index, ring as u32, &self.regions).map_err(malformed)?;
            let Decoded {
                mut request,
                is_signalled,
                ..
            } = decoded;
            request.awaited |= is_filling;
            flushes |= decoded.flushes;
            reader
                .waiting
                .push_back((request, is_signalled.then_some(index.wrapping_add(1))));
        }
        if self.config.jitter.is_some() {
            shuffle(&mut reader.waiting.make_contiguous()[older..]);
        }
        if flushes {
            self.flush()?;
        }
        Ok(true)
    }

    fn post_entries(&mut self, ring: usize) -> Result<()> {
        while self.readers[ring].cleared > 0 {
            let (request, end) = self.readers[ring].waiting[0];
            let pe = self.config.rings.peer(ring);
            if self.config.target.has_failed() || !self.post(pe, request)? {
                break;
            }
            let action = end.map_or(OnCompletion::Nothing, |end| OnCompletion::Report {
                ring,
                end,
            });
            self.in_flight[pe].push_back((StagedResult::of(&request.op), action));
            self.readers[ring].waiting.pop_front();
            self.readers[ring].cleared -= 1;
        }
        Ok(())
    }

    fn complete(&mut self) -> Result<bool> {
        let (mut rings, mut has_news) = (Vec::new(), false);
        // Results for the device are stored together, and later calls complete only after that.
        let (mut stores, mut held) = (Vec::new(), Vec::new());
        let worked = self.config.engine.progress(&mut |pe, count| {
            has_news = true;
            for (result, action) in self.in_flight[pe].drain(..count) {
                if let Some(result) = result {
                    // SAFETY: its atomic is complete, and is reported only below.
                    stores.extend(unsafe { result.deliver(&self.bounce) });
                }
                match action {
                    OnCompletion::Nothing => {}
                    OnCompletion::Host(guard) if stores.is_empty() => guard.complete(),
                    OnCompletion::Host(guard) => held.push(guard),
                    OnCompletion::Report { ring, end } => {
                        if self.readers[ring].finished.replace(end).is_none() {
                            rings.push(ring);
                        }
                    }
                }
            }
        })?;
        if !stores.is_empty() {
            let copier = self.config.target.copier();
            let mut copier = copier.expect("a PE with results there has one").lock();
            // SAFETY: whoever asked for each result keeps its aligned word until it is told.
            unsafe { copier.store(&stores) }?;
            copier.settle()?;
            held.into_iter().for_each(CallGuard::complete);
        }
        // One completion stands for many, since a kernel reads each across the bus.
        for ring in rings {
            let reader = &mut self.readers[ring];
            let end = reader.finished.take().expect("it was set above");
            let count = reader.reported;
            reader.reported = count.wrapping_add(1);
            self.config.rings.report(ring, count, end, COMPLETION_OK, 0);
        }
        if has_news {
            self.control.progress.announce();
        }
        Ok(worked)
    }

    fn report_error(&self, error: &Error) {
        let rings = &self.config.rings;
        for (ring, reader) in self.readers.iter().enumerate() {
            let syndrome = match error {
                Error::Link { pe, .. } if *pe == rings.peer(ring) => SYNDROME_RETRIES_EXCEEDED,
                _ => SYNDROME_FLUSHED,
            };
            if reader.fetched != rings.completed(ring) {
                rings.report(
                    ring,
                    reader.reported,
                    reader.fetched,
                    COMPLETION_ERROR,
                    syndrome,
                );
            }
        }
    }

    /// Sleeps for at most `time`, and says whether a host thread has woken it.
    fn nap(&mut self, time: Duration) -> bool {
        self.control.is_asleep.store(true, Ordering::Relaxed);
        // Pairs with the fence in `Control::wake`: a caller sees `is_asleep`, or this sees its
        // call or its doorbell record.
        fence(Ordering::SeqCst);
        let has_new_calls = self.waiting_calls.is_empty() && !self.calls.is_empty();
        let has_new_entries = (self.readers.iter().enumerate())
            .any(|(ring, reader)| self.config.rings.posted_after(ring, reader.fetched) > 0);
        if !has_new_calls
            && !has_new_entries
            && !self.control.has_new_regions.load(Ordering::Relaxed)
        {
            let mut sources = vec![PollFd::new(&self.control.wakeup, PollFlags::IN)];
            let network = self.config.engine.wake_on();
            sources.extend(network.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            // An interrupted nap is only a short one.
            let _ = poll(&mut sources, Timespec::try_from(time).ok().as_ref());
            if !sources[0].revents().is_empty() {
                let _ = rustix::io::read(&self.control.wakeup, &mut [0; 8]);
            }
        }
        !self.control.is_asleep.swap(false, Ordering::Relaxed)
    }
}

/// Reorders a kernel's writes. The batch then completes as one.
fn shuffle(batch: &mut [(Request, Option<u32>)]) {
    let end = batch
        .iter_mut()
        .filter_map(|(_, end)| mem::take(end))
        .last();
    shuffle_writes(batch, |(request, _)| request);
    if let Some((request, last)) = batch.last_mut() {
        (request.awaited, *last) = (true, end);
    }
}
