//! Events, on streams and in captured graphs.

use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use cudarc::driver::sys::{
    self, CUevent_flags, CUevent_wait_flags, CUgraph, CUgraphNode, CUresult, CUstream,
    CUstreamCaptureStatus,
};

use super::context::{Context, call, check, older_form, query};
use super::stream::DEFAULT_STREAM;
use crate::gpu::LastRecord;
use crate::{Event, Result, Stream};

type GetCaptureInfo = unsafe extern "C" fn(
    CUstream,
    *mut CUstreamCaptureStatus,
    *mut u64,
    *mut CUgraph,
    *mut *const CUgraphNode,
    *mut usize,
) -> CUresult;
type ChangeEdges =
    unsafe extern "C" fn(CUgraph, *const CUgraphNode, *const CUgraphNode, usize) -> CUresult;

static GET_CAPTURE_INFO: LazyLock<Result<GetCaptureInfo>> =
    // SAFETY: that is its type.
    LazyLock::new(|| unsafe { older_form("cuStreamGetCaptureInfo_v2") });

pub(super) struct CudaEvent {
    context: Context,
    raw: usize,
    last_record: LastRecord,
}

impl CudaEvent {
    pub fn new(context: Context) -> Result<Self> {
        let _current = context.enter()?;
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: it writes only to its first argument.
        let raw = unsafe { query!(cuEventCreate(flags)) }? as usize;
        Ok(Self {
            context,
            raw,
            last_record: LastRecord::default(),
        })
    }

    fn handle(&self) -> sys::CUevent {
        self.raw as sys::CUevent
    }

    fn wait(&self, stream: &dyn Stream, flags: CUevent_wait_flags) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the stream and the event are alive.
        unsafe {
            call!(cuStreamWaitEvent(
                stream.raw() as CUstream,
                self.handle(),
                flags as u32
            ))
        }
    }
}

/// # Safety
/// `node` is that graph's.
unsafe fn remove_dependencies(graph: CUgraph, node: CUgraphNode) -> Result<()> {
    type List = unsafe extern "C" fn(CUgraphNode, *mut CUgraphNode, *mut usize) -> CUresult;
    // SAFETY: those are the functions' types, and each array has `count` nodes.
    unsafe {
        let list: List = older_form("cuGraphNodeGetDependencies")?;
        let remove: ChangeEdges = older_form("cuGraphRemoveDependencies")?;
        let mut count = 0;
        check(
            "cuGraphNodeGetDependencies",
            list(node, null_mut(), &mut count),
        )?;
        let (mut starts, ends) = (vec![null_mut(); count], vec![node; count]);
        check(
            "cuGraphNodeGetDependencies",
            list(node, starts.as_mut_ptr(), &mut count),
        )?;
        check(
            "cuGraphRemoveDependencies",
            remove(graph, starts.as_ptr(), ends.as_ptr(), count),
        )
    }
}

impl Event for CudaEvent {
    fn has_happened(&self) -> Result<bool> {
        self.last_record.check_is_queued()?;
        let _current = self.context.enter()?;
        // SAFETY: the event is alive.
        match unsafe { sys::cuEventQuery(self.handle()) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }

    fn capture_of(&self, stream: &dyn Stream) -> Result<Option<u64>> {
        const NONE: CUstreamCaptureStatus = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        if stream.raw() == DEFAULT_STREAM {
            return Ok(None);
        }
        let _current = self.context.make_current()?;
        let (get_info, mut status, mut number) = (GET_CAPTURE_INFO.clone()?, NONE, 0);
        // SAFETY: the stream is alive, and the last three results are optional.
        check("cuStreamGetCaptureInfo", unsafe {
            get_info(
                stream.raw() as CUstream,
                &mut status,
                &mut number,
                null_mut(),
                null_mut(),
                null_mut(),
            )
        })?;
        Ok((status != NONE).then_some(number))
    }

    fn record(&self, stream: &dyn Stream) -> Result<()> {
        self.last_record.note(self.capture_of(stream)?.is_some());
        let _current = self.context.enter()?;
        // SAFETY: the stream and the event are alive.
        unsafe { call!(cuEventRecord(self.handle(), stream.raw() as CUstream)) }
    }

    fn hold(&self, stream: &dyn Stream) -> Result<()> {
        self.wait(stream, CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)
    }

    fn hold_launches(&self, stream: &dyn Stream) -> Result<()> {
        self.wait(stream, CUevent_wait_flags::CU_EVENT_WAIT_EXTERNAL)
    }

    /// A record that the stream captured would hold up the stream's next kernel by a microsecond.
    /// Nothing depends on this node. It depends on the last work alone, since each edge takes time.
    fn record_in_launches(&self, stream: &dyn Stream, node: &mut Option<usize>) -> Result<()> {
        let _current = self.context.enter()?;
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut graph, mut last, mut count) = (null_mut(), null(), 0);
        // SAFETY: the stream is capturing, so its graph may be given nodes and edges. The driver
        // lends `count` nodes at `last` until the stream is used again, and `node` is that graph's.
        unsafe {
            let get_info = GET_CAPTURE_INFO.clone()?;
            let add_edges: ChangeEdges = older_form("cuGraphAddDependencies")?;
            let found = get_info(
                stream.raw() as CUstream,
                &mut status,
                null_mut(),
                &mut graph,
                &mut last,
                &mut count,
            );
            check("cuStreamGetCaptureInfo", found)?;
            match *node {
                Some(node) => {
                    remove_dependencies(graph, node as CUgraphNode)?;
                    let ends = vec![node as CUgraphNode; count];
                    check(
                        "cuGraphAddDependencies",
                        add_edges(graph, last, ends.as_ptr(), count),
                    )
                }
                None => query!(cuGraphAddEventRecordNode(graph, last, count, self.handle()))
                    .map(|made| *node = Some(made as usize)),
            }
        }
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        let _current = self.context.enter();
        // SAFETY: the event is this value's own, and the driver keeps it for streams that wait.
        let _ = unsafe { call!(cuEventDestroy_v2(self.handle())) };
    }
}
