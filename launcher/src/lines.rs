//! Merges the PEs' output without mixing their lines.
//!
//! One thread reads all PEs' pipes for one stream, and holds each PE's bytes back until a newline.
//! If it must write part of a line, it adds a newline before it writes another PE's bytes.

use std::collections::BTreeMap;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};

/// Longer lines are passed on in several writes.
const LINE_LIMIT: usize = 1 << 20;
const PROMPT_DELAY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};
/// The key of the pipe that stops a merge. A PE's pipe has the PE's number.
const STOP: u64 = u64::MAX;

/// One of our standard streams. It has no buffer that would be written again at exit, and waits for
/// room even if another process has made the stream non-blocking.
pub(crate) struct Unbuffered<T>(pub T);

impl<T: AsFd> Write for Unbuffered<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(&self.0, bytes) {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?,
                result => return Ok(result?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct PeOutput {
    pe: usize,
    pipe: PipeReader,
    /// The start of a line.
    held: Vec<u8>,
}

struct MergedOutput<'a> {
    out: &'a mut dyn Write,
    /// The PE whose line has been written without its end.
    open_line: Option<usize>,
}

/// Copies from `pipes`, one for each PE, until all are closed, or `stop` is and they are drained.
///
/// If `out` fails the pipes are closed, so that the PEs meet a closed pipe as they would without
/// us. If `prompts`, a line that PE 0 leaves unfinished is passed on once all PEs are quiet.
pub(crate) fn merge(
    pipes: Vec<PipeReader>,
    stop: &PipeReader,
    out: &mut dyn Write,
    prompts: bool,
) -> io::Result<()> {
    // Unlike `poll`, epoll takes more descriptors than the soft limit.
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    let watch =
        |pipe: &PipeReader, key| epoll::add(&poller, pipe, EventData::new_u64(key), EventFlags::IN);
    watch(stop, STOP)?;
    let mut sources = BTreeMap::new();
    for (pe, pipe) in pipes.into_iter().enumerate() {
        watch(&pipe, pe as u64)?;
        let held = Vec::new();
        sources.insert(pe as u64, PeOutput { pe, pipe, held });
    }
    let mut sink = MergedOutput {
        out,
        open_line: None,
    };
    let mut events = Vec::with_capacity(sources.len() + 1);
    while !sources.is_empty() {
        events.clear();
        let prompting = sources
            .get_mut(&0)
            .filter(|source| prompts && !source.held.is_empty());
        let limit = prompting.is_some().then_some(&PROMPT_DELAY);
        retry_on_intr(|| epoll::wait(&poller, spare_capacity(&mut events), limit))?;
        if let Some(source) = prompting.filter(|_| events.is_empty()) {
            source.pass_on(true, &mut sink)?;
        }
        let mut ready = Vec::from_iter(events.iter().map(|event| event.data.u64()));
        // A process that left the group may hold a pipe open for good.
        let stopping = ready.contains(&STOP);
        if stopping {
            ready = sources.keys().copied().collect();
        }
        for key in ready {
            let source = sources.get_mut(&key).expect("only open pipes are watched");
            let ended = source.read()? == 0 || stopping;
            source.pass_on(ended, &mut sink)?;
            if ended {
                epoll::delete(&poller, &source.pipe)?;
                sources.remove(&key);
            }
        }
    }
    Ok(())
}

impl PeOutput {
    /// Takes what the pipe holds now.
    fn read(&mut self) -> io::Result<usize> {
        let available = ioctl_fionread(&self.pipe)?;
        (&self.pipe).take(available).read_to_end(&mut self.held)
    }

    /// Writes the whole lines that are held, or `all` that is.
    fn pass_on(&mut self, all: bool, sink: &mut MergedOutput) -> io::Result<()> {
        let length = match self.held.iter().rposition(|&byte| byte == b'\n') {
            _ if all => self.held.len(),
            Some(newline) => newline + 1,
            None if self.held.len() > LINE_LIMIT => self.held.len(),
            None => 0,
        };
        sink.write(self.pe, self.held.drain(..length).as_slice())
    }
}

impl MergedOutput<'_> {
    fn write(&mut self, pe: usize, bytes: &[u8]) -> io::Result<()> {
        let Some(&last) = bytes.last() else {
            return Ok(());
        };
        if self.open_line.is_some_and(|other| other != pe) {
            self.out.write_all(b"\n")?;
        }
        self.open_line = (last != b'\n').then_some(pe);
        self.out.write_all(bytes)?;
        self.out.flush()
    }
}
