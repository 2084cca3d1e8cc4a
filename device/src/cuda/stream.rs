//! Streams, the library's own or the program's.

use std::any::Any;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUstreamBatchMemOpType, CUstreamCaptureStatus};
use parking_lot::RwLock;

use super::bypass;
use super::context::{Context, call, check, query};
use super::event::CudaEvent;
use super::module::CudaKernel;
use super::virtual_memory::Pieces;
use crate::gpu::argument_addresses;
use crate::{Event, Kernel, PIECE_SPARE_BYTES, Result, Shape, Store, Stream};

/// The driver takes fewer than 256 memory operations at once.
const LARGEST_BATCH: usize = 255;

/// The handle of a context's default stream, which cannot be captured or destroyed.
pub(super) const DEFAULT_STREAM: usize = 0;

pub(super) struct CudaStream {
    context: Context,
    raw: usize,
    owned: bool,
    /// In the second context, the pieces that [`bypass::upload`] copies to.
    pieces: Option<Arc<RwLock<Pieces>>>,
}

impl CudaStream {
    pub fn new(context: Context) -> Result<Self> {
        let _current = context.enter()?;
        // SAFETY: it writes only to its first argument.
        let raw = unsafe {
            query!(cuStreamCreate(
                sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32
            ))
        }?;
        Ok(Self {
            context,
            raw: raw as usize,
            owned: true,
            pieces: None,
        })
    }

    /// One in the second context.
    pub fn bypassing(context: Context, pieces: Arc<RwLock<Pieces>>) -> Result<Self> {
        let mut stream = Self::new(context)?;
        let first = pieces.read().first_own();
        stream.pieces = Some(pieces);
        // Stores take the queue of the stream's last copy, or at first that of kernels.
        if let Some(piece) = first {
            let spare = piece.end - PIECE_SPARE_BYTES as u64;
            static ZEROS: [u8; 16] = [0; 16];
            // SAFETY: the spare bytes hold nothing, and the source is a constant.
            unsafe { stream.copy_by_engine(spare, ZEROS.as_ptr() as u64, ZEROS.len()) }?;
        }
        stream.synchronize().map(|()| stream)
    }

    /// Whether all queued work is done.
    pub fn has_ended(&self) -> Result<bool> {
        let _current = self.context.enter()?;
        // SAFETY: the stream is alive.
        match unsafe { sys::cuStreamQuery(self.handle()) } {
            sys::CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("cuStreamQuery", status).map(|()| true),
        }
    }

    pub fn adopt(context: Context, raw: usize) -> Self {
        Self {
            context,
            raw,
            owned: false,
            pieces: None,
        }
    }

    fn handle(&self) -> sys::CUstream {
        self.raw as sys::CUstream
    }

    /// # Safety
    /// As for [`Stream::launch`], or if it `is_early` for [`Stream::launch_early`].
    unsafe fn start(
        &self,
        kernel: &dyn Kernel,
        shape: &Shape,
        arguments: &[&[u8]],
        is_early: bool,
    ) -> Result<()> {
        let kernel = (kernel as &dyn Any)
            .downcast_ref::<CudaKernel>()
            .expect("a CUDA kernel");
        let mut addresses = argument_addresses(arguments);
        let _current = self.context.make_current()?;
        let function = kernel.prepared_for(shape)?;
        let mut early = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue {
                programmaticStreamSerializationAllowed: 1,
            },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: shape.blocks.x,
            gridDimY: shape.blocks.y,
            gridDimZ: shape.blocks.z,
            blockDimX: shape.threads.x,
            blockDimY: shape.threads.y,
            blockDimZ: shape.threads.z,
            sharedMemBytes: shape.shared_bytes,
            hStream: self.handle(),
            attrs: &mut early,
            numAttrs: (is_early && kernel.can_start_early).into(),
        };
        let (addresses, extra) = (addresses.as_mut_ptr(), std::ptr::null_mut());
        // SAFETY: the caller matches the arguments to the kernel. The driver only reads them.
        unsafe { call!(cuLaunchKernelEx(&config, function, addresses, extra)) }
    }
}

/// With the default flags, a system-wide fence precedes the write.
fn write_value(store: &Store) -> sys::CUstreamBatchMemOpParams {
    let mut write = sys::CUstreamBatchMemOpParams { pad: [0; 6] };
    write.writeValue.operation = match store.width {
        4 => CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_32,
        _ => CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_64,
    };
    write.writeValue.address = store.address;
    // The 32-bit value is the low half of this one.
    write.writeValue.__bindgen_anon_1.value64 = store.bits;
    write
}

impl Stream for CudaStream {
    unsafe fn copy_by_engine(&self, dest: u64, source: u64, bytes: usize) -> Result<()> {
        let _current = self.context.enter()?;
        let piece_of = |address| self.pieces.as_ref()?.read().containing(address);
        // SAFETY: the caller keeps both ranges valid, and a source outside the pieces is the host's.
        // Addresses are unified, so the driver finds the direction.
        unsafe {
            match (piece_of(dest), piece_of(source)) {
                (Some(piece), None) => bypass::upload(self.handle(), &piece, dest, source, bytes),
                _ => call!(cuMemcpyAsync(dest, source, bytes, self.handle())),
            }
        }
    }

    unsafe fn copy(&self, dest: u64, source: u64, bytes: usize) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the caller keeps both ranges valid.
        unsafe { call!(cuMemcpyAsync(dest, source, bytes, self.handle())) }
    }

    unsafe fn store(&self, stores: &[Store]) -> Result<bool> {
        let _current = self.context.enter()?;
        for batch in stores.chunks(LARGEST_BATCH) {
            let mut writes = Vec::from_iter(batch.iter().map(write_value));
            let (count, writes) = (writes.len() as u32, writes.as_mut_ptr());
            // SAFETY: the caller keeps the words valid. The driver only reads the array.
            unsafe { call!(cuStreamBatchMemOp_v2(self.handle(), count, writes, 0)) }?;
        }
        Ok(true)
    }

    unsafe fn zero(&self, dest: u64, bytes: usize) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the caller keeps the range valid until the stream has been synchronized.
        unsafe { call!(cuMemsetD8Async(dest, 0, bytes, self.handle())) }
    }

    unsafe fn launch(&self, kernel: &dyn Kernel, shape: &Shape, arguments: &[&[u8]]) -> Result<()> {
        // SAFETY: the caller vouches for the launch.
        unsafe { self.start(kernel, shape, arguments, false) }
    }

    unsafe fn launch_early(
        &self,
        kernel: &dyn Kernel,
        shape: &Shape,
        arguments: &[&[u8]],
    ) -> Result<()> {
        // SAFETY: the caller vouches for the launch, and that the kernel waits.
        unsafe { self.start(kernel, shape, arguments, true) }
    }

    fn create_event(&self) -> Result<Box<dyn Event>> {
        Ok(Box::new(CudaEvent::new(self.context)?))
    }

    fn synchronize(&self) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.handle())) }
    }

    fn is_idle(&self) -> bool {
        let _current = self.context.enter();
        let mut capture = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
        // SAFETY: the stream is alive. A query would spoil a capture, so that is ruled out first.
        unsafe {
            call!(cuStreamIsCapturing(self.handle(), &mut capture)).is_ok()
                && capture == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
                && call!(cuStreamQuery(self.handle())).is_ok()
        }
    }

    fn raw(&self) -> usize {
        self.raw
    }

    fn identity(&self) -> Option<u64> {
        if self.raw == DEFAULT_STREAM {
            return Some(u64::MAX); // No other stream has it: the driver counts up from 0.
        }
        let (_current, mut identity) = (self.context.enter().ok()?, 0);
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamGetId(self.handle(), &mut identity)) }.ok()?;
        Some(identity)
    }

    unsafe fn await_word(&self, address: u64, least: u64) -> Result<()> {
        let _current = self.context.enter()?;
        let flags = sys::CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: the caller keeps the word valid.
        unsafe { call!(cuStreamWaitValue64_v2(self.handle(), address, least, flags)) }
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if self.owned {
            let _ = self.synchronize();
            let _current = self.context.enter();
            // SAFETY: the stream is this value's own.
            let _ = unsafe { call!(cuStreamDestroy_v2(self.handle())) };
        }
    }
}
