//! Merges the PEs' output without mixing their lines.

use std::io::{self, PipeReader, Read, Write};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread};

/// Longer lines are passed on in pieces.
const LINE_LIMIT: usize = 1 << 20;

struct Source {
    pe: usize,
    pipe: PipeReader,
    /// The start of a line.
    held: Vec<u8>,
}

struct Sink<'a> {
    out: &'a mut dyn Write,
    /// The PE whose line has been written without its end.
    open_line: Option<usize>,
}

/// Copies from `pipes`, one for each PE, until all are closed, or `stop` is and they are drained.
///
/// If `out` fails the pipes are closed, so that the PEs meet a closed pipe as they would without us.
pub(crate) fn merge(
    pipes: Vec<PipeReader>,
    stop: &PipeReader,
    out: &mut dyn Write,
) -> io::Result<()> {
    let source = |(pe, pipe)| Source {
        pe,
        pipe,
        held: Vec::new(),
    };
    let mut sources: Vec<_> = pipes.into_iter().enumerate().map(source).collect();
    let mut sink = Sink {
        out,
        open_line: None,
    };
    while !sources.is_empty() {
        let (ready, stopping) = wait(&sources, stop)?;
        let mut open = Vec::with_capacity(sources.len());
        for (mut source, ready) in sources.into_iter().zip(ready) {
            let closed = (ready || stopping) && source.read()? == 0;
            // A process that left the group may hold a pipe open for good.
            let ended = stopping || closed;
            source.pass_on(ended, &mut sink)?;
            open.extend((!ended).then_some(source));
        }
        sources = open;
    }
    Ok(())
}

fn wait(sources: &[Source], stop: &PipeReader) -> io::Result<(Vec<bool>, bool)> {
    let pipes = sources.iter().map(|source| &source.pipe).chain([stop]);
    let mut polled: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    while let Err(error) = poll(&mut polled, None) {
        if error != Errno::INTR {
            return Err(error.into());
        }
    }
    let mut ready: Vec<_> = polled
        .iter()
        .map(|pipe| !pipe.revents().is_empty())
        .collect();
    let stopping = ready.pop() == Some(true);
    Ok((ready, stopping))
}

impl Source {
    /// Takes what the pipe holds now.
    fn read(&mut self) -> io::Result<usize> {
        let available = ioctl_fionread(&self.pipe)?;
        (&self.pipe).take(available).read_to_end(&mut self.held)
    }

    fn pass_on(&mut self, ended: bool, sink: &mut Sink) -> io::Result<()> {
        let length = match self.held.iter().rposition(|&byte| byte == b'\n') {
            _ if ended => self.held.len(),
            Some(newline) => newline + 1,
            None if self.held.len() > LINE_LIMIT => self.held.len(),
            None => 0,
        };
        sink.write(self.pe, self.held.drain(..length).as_slice())
    }
}

impl Sink<'_> {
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
