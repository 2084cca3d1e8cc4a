//! A stream whose kernels a thread of its own launches. A launch waits for the context's lock, which
//! the program's `cuMemFree` holds until the program's kernels end, and those may be waiting for the
//! caller.

use std::any::Any;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use parking_lot::{Condvar, Mutex};

use super::module::CudaKernel;
use super::stream::CudaStream;
use crate::cpu::catch_panic;
use crate::{Error, Event, Kernel, Result, Shape, Stream};

/// How often the thread looks whether its kernels have ended. The driver's own wait would spin.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

type Launch = (CudaKernel, Shape, Vec<Vec<u8>>);

#[derive(Default)]
struct Progress {
    /// The launches that are not known to have ended.
    unfinished: usize,
    /// The thread has ended with this.
    error: Option<Error>,
}

impl Progress {
    fn is_idle(&self) -> bool {
        self.unfinished == 0 || self.error.is_some()
    }
}

pub(super) struct LaunchThread {
    /// Present until drop.
    worker: Option<(Sender<Launch>, JoinHandle<()>)>,
    progress: Arc<(Mutex<Progress>, Condvar)>,
}

impl LaunchThread {
    pub fn new(stream: CudaStream) -> Result<Self> {
        let (sender, launches) = channel::unbounded();
        let progress = Arc::new((Mutex::new(Progress::default()), Condvar::new()));
        let shared = progress.clone();
        let work = move || {
            let ending = catch_panic("launch", || serve(&stream, &launches, &shared));
            shared.0.lock().error = ending.and_then(|served| served).err();
            shared.1.notify_all();
        };
        let thread = thread::Builder::new().name("rocshmem-launch".into());
        let thread = thread.spawn(work);
        let thread = thread.map_err(Error::at("starting a thread for launches"))?;
        Ok(Self {
            worker: Some((sender, thread)),
            progress,
        })
    }
}

fn serve(
    stream: &CudaStream,
    launches: &Receiver<Launch>,
    progress: &(Mutex<Progress>, Condvar),
) -> Result<()> {
    let mut running = 0;
    loop {
        let next = match running {
            0 => launches.recv().map_err(RecvTimeoutError::from),
            _ => launches.recv_timeout(POLL_INTERVAL),
        };
        match next {
            Ok((kernel, shape, arguments)) => {
                let arguments = Vec::from_iter(arguments.iter().map(Vec::as_slice));
                // SAFETY: the caller of `launch` has vouched for the kernel and its arguments.
                unsafe { stream.launch(&kernel, &shape, &arguments) }?;
                running += 1;
            }
            Err(RecvTimeoutError::Timeout) if stream.has_ended()? => {
                progress.0.lock().unfinished -= std::mem::take(&mut running);
                progress.1.notify_all();
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

fn kernels_only<T>() -> Result<T> {
    Err(Error("this stream takes kernels only".into()))
}

impl Stream for LaunchThread {
    unsafe fn copy(&self, _: u64, _: u64, _: usize) -> Result<()> {
        kernels_only()
    }

    unsafe fn zero(&self, _: u64, _: usize) -> Result<()> {
        kernels_only()
    }

    unsafe fn launch(&self, kernel: &dyn Kernel, shape: &Shape, arguments: &[&[u8]]) -> Result<()> {
        let kernel: &CudaKernel = (kernel as &dyn Any).downcast_ref().expect("a CUDA kernel");
        let arguments = Vec::from_iter(arguments.iter().map(|bytes| bytes.to_vec()));
        let (sender, _) = self.worker.as_ref().expect("present until drop");
        self.progress.0.lock().unfinished += 1;
        let sent = sender.send((kernel.clone(), *shape, arguments));
        sent.or_else(|_| self.synchronize())
    }

    fn create_event(&self) -> Result<Box<dyn Event>> {
        kernels_only()
    }

    fn synchronize(&self) -> Result<()> {
        let mut progress = self.progress.0.lock();
        (self.progress.1).wait_while(&mut progress, |progress| !progress.is_idle());
        progress.error.clone().map_or(Ok(()), Err)
    }

    fn is_idle(&self) -> bool {
        self.progress.0.lock().is_idle()
    }

    fn raw(&self) -> usize {
        0
    }
}

impl Drop for LaunchThread {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.worker.take() {
            drop(sender);
            // It drops its stream, which waits for the kernels.
            let _ = thread.join();
        }
    }
}
