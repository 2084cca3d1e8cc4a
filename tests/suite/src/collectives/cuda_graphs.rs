//! Collectives in a CUDA graph, on the program's own context and stream.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::thread;
use std::time::Duration;

use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode};
use rocshmem::settings::names;
use rocshmem::{Cmp, ReduceOp, Stream};
use rocshmem_abi::Outcome;
use rstest::rstest;

use super::cases::{Kind, Script, cases};
use super::stage::Stage;
use super::{ONE_BLOCK_BYTES, STAGE_BYTES, cases_around};
use crate::harness::{Caller, Checked, Job, Pe, assert_refused, assert_same};

/// What a driver call leaves in the place that it is given.
///
/// # Safety
/// A successful `call` fills that place.
unsafe fn result_of<T>(call: impl FnOnce(*mut T) -> CUresult) -> Checked<T> {
    let mut result = MaybeUninit::uninit();
    call(result.as_mut_ptr()).result()?;
    // SAFETY: `call` has succeeded, so it has written the result.
    Ok(unsafe { result.assume_init() })
}

fn current_context() -> Checked<sys::CUcontext> {
    // SAFETY: the call only fills its argument.
    unsafe { result_of(|context| sys::cuCtxGetCurrent(context)) }
}

struct Graph(sys::CUgraphExec);

impl Graph {
    fn capture(stream: &Stream, work: impl FnOnce() -> Checked) -> Checked<Self> {
        // This mode restricts every thread's calls, so also those with which the library serves peers.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        let raw = stream.raw().cast();
        // SAFETY: the stream is alive, and each call fills its place.
        unsafe {
            sys::cuStreamBeginCapture_v2(raw, mode).result()?;
            work()?;
            let graph = result_of(|graph| sys::cuStreamEndCapture(raw, graph))?;
            let executable = result_of(|made| sys::cuGraphInstantiateWithFlags(made, graph, 0))?;
            sys::cuGraphDestroy(graph).result()?;
            Ok(Self(executable))
        }
    }

    fn launch(&self, stream: &Stream) -> Checked {
        // SAFETY: the graph and the stream are alive, and the tests keep the buffers.
        Ok(unsafe { sys::cuGraphLaunch(self.0, stream.raw().cast()) }.result()?)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}

/// Holds `later` until the work that `earlier` has so far is done.
fn follow(later: &Stream, earlier: &Stream) -> Checked {
    // SAFETY: the streams are alive, and the first call fills its place.
    unsafe {
        let event = result_of(|made| sys::cuEventCreate(made, 0))?;
        sys::cuEventRecord(event, earlier.raw().cast()).result()?;
        sys::cuStreamWaitEvent(later.raw().cast(), event, 0).result()?;
        Ok(sys::cuEventDestroy_v2(event).result()?)
    }
}

fn replays_take_fresh_data(pe: &Pe, stage: &Stage) -> Checked {
    let team = pe.split_strided(pe.n - 1, -1, pe.n)?.expect("a member");
    let mut all = cases(Kind::all(), &[3, 1500], pe.n);
    all.extend(
        cases_around(2 * ONE_BLOCK_BYTES, pe.n)
            .into_iter()
            .step_by(2),
    );
    let scripts = |replay: usize| {
        let script = |(&case, round)| Script::<u16>::new(case, team.my_pe(), pe.n, round);
        Vec::from_iter(all.iter().zip(replay * all.len()..).map(script))
    };
    let batch = scripts(0);
    let steps = stage.prepare(&batch)?;

    let count = pe.alloc_zeroed::<u64>(1)?;

    let graph = Graph::capture(&stage.stream, || {
        for (script, step) in batch.iter().zip(&steps) {
            stage.queue(&team, script, step)?;
        }
        pe.process.meet()?;
        assert_eq!(pe.atomic_fetch_add(&count, 1, pe.next)?, 0);
        pe.process.meet()
    })?;
    let replay = || -> Checked<rocshmem::Result<()>> {
        graph.launch(&stage.stream)?;
        Ok(stage.stream.synchronize())
    };

    for round in 1..=4 {
        let batch = scripts(round);
        stage.prepare(&batch)?;
        // The graph's contexts are older than this piece of the heap.
        let _grown = pe.alloc::<u8>((round * 100) << 20)?;
        replay()??;
        stage.compare(Caller::Stream, &batch, Outcome::Ok)?;
        // The next replay finds the team's counts at other values.
        stage.check::<u16>(&team, Caller::Stream, round, &all[..round + 2])?;
    }
    team.destroy()?;
    assert_refused(replay()?, &["has been destroyed"]);
    Ok(())
}

/// Queues something on the stream of that index.
type OnStream<'a> = &'a dyn Fn(usize) -> Checked;

/// `sums` is given two streams, a wait for each, and a sum for each, and queues them all. Only one
/// wait holds its stream up, and on each PE another.
fn two_sums(sums: impl FnOnce(&[Stream; 2], OnStream, OnStream) -> Checked<Graph>) {
    Job::exactly(2).run(|pe| {
        let streams = [pe.stream()?, pe.stream()?];
        let buffers = [pe.alloc_from(&[1_u32; 5])?, pe.alloc_from(&[100_u32; 5])?];
        let gate = pe.alloc_zeroed::<u64>(1)?;
        let hold = |index: usize| match index == pe.me {
            true => Ok(streams[index].wait_until(&gate, Cmp::Ne, 0)?),
            false => Ok(()),
        };
        let sum = |index: usize| {
            let buffer = &buffers[index];
            Ok(streams[index].reduce(pe, buffer, buffer, ReduceOp::Sum)?)
        };
        let _graph = sums(&streams, &hold, &sum)?;
        thread::sleep(Duration::from_millis(100));
        pe.write(&gate, &[1])?;
        streams.iter().try_for_each(Stream::synchronize)?;
        assert_same(&pe.read(&buffers[0])?, &[2; 5], "the first sum");
        assert_same(&pe.read(&buffers[1])?, &[200; 5], "the second sum");
        Ok(())
    });
}

#[test]
fn sums_on_two_branches_of_a_graph_keep_their_order() {
    two_sums(|streams, hold, sum| {
        let graph = Graph::capture(&streams[0], || {
            follow(&streams[1], &streams[0])?;
            (0..2).try_for_each(|index| hold(index).and_then(|()| sum(index)))?;
            follow(&streams[0], &streams[1])
        })?;
        graph.launch(&streams[0]).map(|()| graph)
    });
}

#[rstest]
#[case::graph_first(0)]
#[case::graph_second(1)]
fn a_graph_keeps_its_order_with_another_stream(#[case] captured: usize) {
    two_sums(|streams, hold, sum| {
        let graph = Graph::capture(&streams[captured], || sum(captured))?;
        for (index, stream) in streams.iter().enumerate() {
            hold(index)?;
            match index == captured {
                true => graph.launch(stream)?,
                false => sum(index)?,
            }
        }
        Ok(graph)
    });
}

#[test]
fn replays_on_the_programs_own_context_and_stream() {
    Job::exactly(4)
        .env(names::HEAP_SIZE, "")
        .run_without_init(|_| {
            // SAFETY: each call fills its place. The context is not the primary one, and is now current.
            let (context, raw) = unsafe {
                sys::cuInit(0).result()?;
                let device = result_of(|device| sys::cuDeviceGet(device, 0))?;
                let context = result_of(|made| sys::cuCtxCreate_v4(made, null_mut(), 0, device))?;
                let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
                (context, result_of(|made| sys::cuStreamCreate(made, flags))?)
            };
            let pe = Pe::new(rocshmem::init()?)?;
            assert_eq!(pe.device().backend, rocshmem::Backend::Cuda);
            // All the graph's images are in place at once.
            let mut stage = Stage::new(&pe, 6 * STAGE_BYTES)?;
            // SAFETY: the stream is alive, and the call fills its place.
            let owner = unsafe {
                result_of(|owner| sys::cuStreamGetCtx(stage.stream.raw().cast(), owner))
            }?;
            assert_eq!(
                owner, context,
                "the library's streams are in another context"
            );
            replays_take_fresh_data(&pe, &stage)?;

            // SAFETY: the stream is of that context, and outlives the stage.
            stage.stream = unsafe { pe.adopt_stream(raw.cast()) }?;
            assert_eq!(stage.stream.raw(), raw.cast());
            replays_take_fresh_data(&pe, &stage)?;
            drop(stage);
            pe.finalize()?;
            assert_eq!(current_context()?, context);
            // SAFETY: the stream is still the program's.
            Ok(unsafe { sys::cuStreamDestroy_v2(raw) }.result()?)
        });
}
