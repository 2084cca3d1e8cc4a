//! The collectives, blocking or on a stream.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rocshmem::{LocalSlice, Portion, ReduceOp, Result, Stream, Strides, SymSlice, bf16, f16};

use crate::dtype::with_type;
use crate::errors::{choose, natural};
use crate::operand::Operand;
use crate::rma::OptionalStream;
use crate::stream::Queue;
use crate::team::Team;

/// One call's team, stream and operands.
struct Call<'a> {
    py: Python<'a>,
    team: &'a Team,
    queue: Option<Queue<'a>>,
    out: Operand,
    /// `None` if it is `out`, which saves asking an array twice.
    source: Option<Operand>,
}

impl<'a> Call<'a> {
    fn new(
        team: &'a Team,
        out: &Bound<'a, PyAny>,
        source: &Bound<'a, PyAny>,
        stream: OptionalStream<'a, 'a>,
    ) -> PyResult<Self> {
        let is_in_place = out.is(source);
        Ok(Self {
            py: out.py(),
            team,
            queue: stream.map(|it| Queue::of(&team.job, it)).transpose()?,
            out: Operand::writable(if is_in_place { "x" } else { "out" }, out)?,
            source: (!is_in_place)
                .then(|| Operand::of("x", source))
                .transpose()?,
        })
    }

    fn source(&self) -> &Operand {
        self.source.as_ref().unwrap_or(&self.out)
    }

    /// Checks that `out` has the source's dtype, and the count that `expected` gives for the source's.
    fn sized(self, expected: impl FnOnce(usize) -> usize) -> PyResult<Self> {
        let source = self.source();
        self.out.check_like(source, expected(source.count))?;
        Ok(self)
    }

    /// Checks that the source has as many elements for each member.
    fn divided(self) -> PyResult<Self> {
        let (count, n_pes) = (self.source().count, self.team.team.n_pes());
        match count.is_multiple_of(n_pes) {
            true => Ok(self),
            false => Err(PyValueError::new_err(format!(
                "the {count} elements of x do not divide among {n_pes} members"
            ))),
        }
    }

    /// For a collective that cannot stage.
    fn symmetric(&self) -> PyResult<[SymSlice<'_, u8>; 2]> {
        let job = &*self.team.job;
        self.out.check_like(self.source(), self.out.count)?;
        Ok([self.out.symmetric(job)?, self.source().symmetric(job)?])
    }

    /// Runs whichever form suits the stream and the operands.
    fn run(
        self,
        blocking: impl FnOnce(SymSlice<u8>, SymSlice<u8>) -> Result<()> + Send,
        queued: impl FnOnce(&Stream, LocalSlice<u8>, LocalSlice<u8>) -> Result<()> + Send,
    ) -> PyResult<()> {
        let (team, job) = (self.team, &*self.team.job);
        let both = self.out.in_heap(job).zip(self.source().in_heap(job));
        let symmetric = both.filter(|_| !team.is_staged);
        let (out, source) = match symmetric {
            Some((out, source)) => (out.into(), source.into()),
            None => (self.out.local(job, true)?, self.source().local(job, true)?),
        };
        match (self.queue, symmetric) {
            (Some(queue), _) => {
                queue.run(self.py, job, |stream| queued(stream, out, source))?;
                queue.keep(job, self.source.into_iter().chain([self.out]));
                Ok(())
            }
            (None, Some((out, source))) => job.wait(self.py, || blocking(out, source)),
            (None, None) => job.wait(self.py, || {
                let stream = team.own_stream()?;
                queued(stream, out, source)?;
                // A member with symmetric operands is in a host collective, and so differs here.
                team.team.sync().and(stream.synchronize())
            }),
        }
    }
}

/// Runs the collective `$name` on elements of `$T`.
macro_rules! run {
    ($call:expr, $name:ident::<$T:ty>($($argument:expr),*)) => {{
        let call = $call;
        let team = &**call.team.team;
        call.run(
            |out, x| team.$name(out.cast::<$T>(), x.cast::<$T>(), $($argument),*),
            |stream, out, x| stream.$name(team, out.cast::<$T>(), x.cast::<$T>(), $($argument),*),
        )
    }};
}

#[pyfunction]
pub(crate) fn barrier(py: Python<'_>, team: &Team, stream: OptionalStream) -> PyResult<()> {
    let (job, team) = (&*team.job, &**team.team);
    match stream {
        Some(stream) => Queue::of(job, stream)?.run(py, job, |stream| stream.barrier(team)),
        None => job.wait(py, || team.barrier()),
    }
}

#[pyfunction]
pub(crate) fn broadcast<'py>(
    team: &Team,
    out: &Bound<'py, PyAny>,
    x: &Bound<'py, PyAny>,
    root: i64,
    stream: OptionalStream<'_, 'py>,
) -> PyResult<()> {
    let root = natural("root", root)?;
    run!(
        Call::new(team, out, x, stream)?.sized(|count| count)?,
        broadcast::<u8>(root)
    )
}

#[pyfunction]
pub(crate) fn all_gather<'py>(
    team: &Team,
    out: &Bound<'py, PyAny>,
    x: &Bound<'py, PyAny>,
    stream: OptionalStream<'_, 'py>,
) -> PyResult<()> {
    let call = Call::new(team, out, x, stream)?;
    run!(
        call.sized(|count| count * team.team.n_pes())?,
        fcollect::<u8>()
    )
}

#[pyfunction]
pub(crate) fn all_to_all<'py>(
    team: &Team,
    out: &Bound<'py, PyAny>,
    x: &Bound<'py, PyAny>,
    stream: OptionalStream<'_, 'py>,
) -> PyResult<()> {
    let call = Call::new(team, out, x, stream)?.divided()?;
    run!(call.sized(|count| count)?, alltoall::<u8>())
}

const OPERATORS: [(&str, ReduceOp); 8] = [
    ("sum", ReduceOp::Sum),
    ("avg", ReduceOp::Average),
    ("prod", ReduceOp::Product),
    ("min", ReduceOp::Min),
    ("max", ReduceOp::Max),
    ("and", ReduceOp::And),
    ("or", ReduceOp::Or),
    ("xor", ReduceOp::Xor),
];

/// `kind` is "all", "scatter", "inclusive" or "exclusive".
#[pyfunction]
pub(crate) fn reduce<'py>(
    team: &Team,
    kind: &str,
    out: &Bound<'py, PyAny>,
    x: &Bound<'py, PyAny>,
    op: &str,
    stream: OptionalStream<'_, 'py>,
) -> PyResult<()> {
    let (op, call) = (
        choose("op", op, &OPERATORS)?,
        Call::new(team, out, x, stream)?,
    );
    let call = match kind {
        "scatter" => call.divided()?.sized(|count| count / team.team.n_pes())?,
        _ => call.sized(|count| count)?,
    };
    let dtype = call.out.dtype;
    with_type!(dtype, "a reduction", [
        I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64,
        F16 f16, BF16 bf16, F32 f32, F64 f64
    ], T => match kind {
        "all" => run!(call, reduce::<T>(op)),
        "scatter" => run!(call, reduce_scatter::<T>(op)),
        "inclusive" => run!(call, inclusive_scan::<T>(op)),
        _ => run!(call, exclusive_scan::<T>(op)),
    })
}

/// Gives the number of elements, unless it is on a stream.
#[pyfunction]
pub(crate) fn all_gather_v<'py>(
    team: &Team,
    out: &Bound<'py, PyAny>,
    x: &Bound<'py, PyAny>,
    stream: OptionalStream<'_, 'py>,
) -> PyResult<Option<usize>> {
    let call = Call::new(team, out, x, stream)?;
    let (job, team, [out, x]) = (&*team.job, &**team.team, call.symmetric()?);
    match call.queue {
        Some(queue) => (queue.run(call.py, job, |it| it.collect(team, out, x))).map(|()| None),
        None => Ok(Some(
            job.wait(call.py, || team.collect(out, x))? / call.out.dtype.size,
        )),
    }
}

#[pyfunction]
pub(crate) fn all_to_all_strided<'py>(
    team: &Team,
    out: &Bound<'py, PyAny>,
    x: &Bound<'py, PyAny>,
    strides: (i64, i64, i64),
    stream: OptionalStream<'_, 'py>,
) -> PyResult<()> {
    let call = Call::new(team, out, x, stream)?;
    let (job, team, [out, x]) = (&*team.job, &**team.team, call.symmetric()?);
    let (size, (out_stride, x_stride, count)) = (call.out.dtype.size, strides);
    let bytes = |stride| natural("a stride", stride).map(|it| it.saturating_mul(size));
    let strides = Strides::new(
        bytes(out_stride)?,
        bytes(x_stride)?,
        natural("count", count)?,
    );
    let strides = strides.block(size);
    match call.queue {
        Some(queue) => queue.run(call.py, job, |it| it.alltoalls(team, out, x, strides)),
        None => job.wait(call.py, || team.alltoalls(out, x, strides)),
    }
}

/// `portions` has four 64-bit integers for each member, as in a [`Portion`]. On a stream it is
/// symmetric, and otherwise in host memory.
#[pyfunction]
pub(crate) fn all_to_all_v<'py>(
    team: &Team,
    out: &Bound<'py, PyAny>,
    x: &Bound<'py, PyAny>,
    portions: &Bound<'py, PyAny>,
    stream: OptionalStream<'_, 'py>,
) -> PyResult<()> {
    let call = Call::new(team, out, x, stream)?;
    let (job, team, [out, x]) = (&*team.job, &**team.team, call.symmetric()?);
    let table = Operand::of("portions", portions)?;
    with_type!(table.dtype, "portions", [I64 i64, U64 u64], _T => Ok(()))?;
    if table.bytes() != team.n_pes() * size_of::<Portion>() {
        let (count, n_pes) = (table.count, team.n_pes());
        let problem =
            format!("portions has {count} elements, but needs 4 for each of {n_pes} members");
        return Err(PyValueError::new_err(problem));
    }
    let in_heap = match (call.queue, table.in_heap(job)) {
        (None, None) => None,
        _ => Some(table.symmetric(job)?.cast::<Portion>()),
    };
    let on_host = match in_heap {
        Some(_) => Vec::new(),
        None => portions.call_method0("tobytes")?.extract::<Vec<u8>>()?,
    };
    macro_rules! of_size {
        ($($size:literal $T:ty),*) => {
            match (call.out.dtype.size, call.queue, in_heap) {
                $(($size, Some(queue), Some(table)) => queue.run(call.py, job, |stream| {
                    stream.alltoallv(team, out.cast::<$T>(), x.cast::<$T>(), table)
                }),
                ($size, ..) => job.wait(call.py, || {
                    let table = match in_heap {
                        Some(table) => team.read(table)?,
                        None => bytemuck::pod_collect_to_vec(&on_host),
                    };
                    team.alltoallv(out.cast::<$T>(), x.cast::<$T>(), &table)
                }),)*
                _ => unreachable!("no dtype has another size"),
            }
        };
    }
    of_size!(1 u8, 2 u16, 4 u32, 8 u64, 16 [u64; 2])
}
