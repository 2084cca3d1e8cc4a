//! Launching a user's kernel.

use std::sync::Arc;

use crate::api::ext::Extension;
use crate::job::{Demand, room_for};
use crate::monitor::Launched;
use crate::sym::Resource;
use crate::trace::{Details, HostCall};
use crate::{Argument, Error, Kernel, Result, Shape, Stream};

/// The limits that all back ends share.
const MOST_BLOCKS: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const DEEPEST_BLOCK: u32 = 64;
/// The resident blocks of a grid that is known to fit.
const ALL_RESIDENT: u32 = u32::MAX;

impl Stream {
    /// Queues a kernel. If its blocks wait for each other or for peers, use
    /// [`launch_collective`](Self::launch_collective).
    ///
    /// # Errors
    /// [`Error::Launch`] if the shape is impossible or, where the back end can tell, the arguments
    /// differ from the parameters in number, size or [kind](crate::ArgumentKind).
    ///
    /// # Safety
    /// The arguments have the parameters' types, and the kernel touches only memory that it may.
    /// Allocations that it is given are kept until it has run; the caller keeps any others.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        shape: Shape,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let resident_blocks = kernel.check_shape(shape)?;
        let resources = self.check_arguments(kernel, arguments)?;
        // SAFETY: the caller vouches for the kernel and its arguments.
        unsafe { self.launch_checked(kernel, shape, resident_blocks, arguments, resources) }
    }

    /// Queues a kernel on every PE or on none. Collective; the PEs' shapes and kernels may differ.
    /// For a launch that is made often, a [`CollectiveLaunch`] costs less.
    ///
    /// # Errors
    /// As [`launch`](Self::launch), and also if the grid is not co-resident: see
    /// [`Kernel::resident_blocks`]. If one PE gets an error, all do, and the job can go on.
    ///
    /// # Safety
    /// As [`launch`](Self::launch).
    pub unsafe fn launch_collective(
        &self,
        kernel: &Kernel,
        shape: Shape,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let resources = kernel.agree_on_launch(shape, self.check_arguments(kernel, arguments))?;
        // SAFETY: the caller vouches for the kernel and its arguments.
        let launched =
            unsafe { self.launch_checked(kernel, shape, ALL_RESIDENT, arguments, resources) };
        // The other PEs' kernels are on their way.
        launched.map_err(|error| self.runtime.monitor.fail(&error.to_string()))
    }

    /// Gives the resources among the arguments.
    fn check_arguments(
        &self,
        kernel: &Kernel,
        arguments: &[&dyn Argument],
    ) -> Result<Vec<Resource>> {
        if !Arc::ptr_eq(&kernel.runtime, &self.runtime) {
            return Err(kernel.refusal("another world has loaded it".into()));
        }
        kernel.check_kinds(arguments)?;
        let sizes = arguments.iter().map(|argument| argument.bytes().len());
        if let Some(expected) = kernel.loaded.parameter_sizes()
            && !sizes.clone().eq(expected.iter().copied())
        {
            let alike = sizes
                .clone()
                .zip(expected.iter())
                .take_while(|(a, b)| a == *b);
            return Err(kernel.refusal(format!(
                "argument {} is wrong: its parameters have {expected:?} bytes, but the arguments have {:?}",
                alike.count() + 1,
                Vec::from_iter(sizes)
            )));
        }
        let world = Extension::of(&self.runtime);
        arguments
            .iter()
            .filter_map(|argument| argument.check(&world).transpose())
            .collect()
    }

    /// # Safety
    /// As [`launch`](Self::launch), whose checks have passed.
    unsafe fn launch_checked(
        &self,
        kernel: &Kernel,
        shape: Shape,
        resident_blocks: u32,
        arguments: &[&dyn Argument],
        resources: Vec<Resource>,
    ) -> Result<()> {
        let values = Vec::from_iter(arguments.iter().map(|argument| argument.bytes()));
        let bytes = Vec::from_iter(values.iter().map(|value| &**value));
        let _call = HostCall::named(|| format!("launch {}", kernel.name));
        let describe = |_: &_| {
            let blocks = Some(shape.block_count());
            (
                kernel.name.to_string().into(),
                Details {
                    blocks,
                    ..Details::default()
                },
            )
        };
        self.queue(resources, |stream| {
            // SAFETY: the caller vouches for the kernel and its arguments.
            self.timed(describe, || unsafe {
                match kernel.starts_early {
                    true => stream.launch_early(&*kernel.loaded, &shape, &bytes),
                    false => stream.launch(&*kernel.loaded, &shape, &bytes),
                }
            })
        })?;
        let launched = Launched {
            name: kernel.name.clone(),
            blocks: shape.block_count(),
            resident_blocks,
        };
        let launches = self.runtime.monitor.launches();
        launches.note(self.id(), self.tracked.calls(), launched);
        Ok(())
    }
}

/// A kernel and a shape that all PEs have found to be co-resident with theirs. Launching it involves
/// no other PE, and can be captured in a graph.
#[derive(Debug)]
pub struct CollectiveLaunch {
    kernel: Kernel,
    shape: Shape,
}

impl CollectiveLaunch {
    /// Collective; the PEs' shapes and kernels may differ.
    ///
    /// # Errors
    /// As [`Stream::launch_collective`].
    pub fn new(kernel: &Kernel, shape: Shape) -> Result<Self> {
        kernel.agree_on_launch(
            shape,
            Ok(Self {
                kernel: kernel.clone(),
                shape,
            }),
        )
    }

    /// Queues it. Every PE does so equally often.
    ///
    /// # Errors
    /// As [`Stream::launch`]. That fails the job, since the other PEs' kernels are on their way.
    ///
    /// # Safety
    /// As [`Stream::launch`].
    pub unsafe fn launch(&self, stream: &Stream, arguments: &[&dyn Argument]) -> Result<()> {
        let launched = stream
            .check_arguments(&self.kernel, arguments)
            .and_then(|resources| {
                // SAFETY: the caller vouches for the kernel and its arguments.
                unsafe {
                    stream.launch_checked(
                        &self.kernel,
                        self.shape,
                        ALL_RESIDENT,
                        arguments,
                        resources,
                    )
                }
            });
        launched.map_err(|error| self.kernel.runtime.monitor.fail(&error.to_string()))
    }
}

impl Kernel {
    /// Arguments that differ from the parameters in number are left to the check of their sizes.
    fn check_kinds(&self, arguments: &[&dyn Argument]) -> Result<()> {
        let parameters = self
            .parameters
            .as_deref()
            .filter(|all| all.len() == arguments.len());
        let pairs = arguments.iter().zip(parameters.unwrap_or_default());
        for (position, (argument, &parameter)) in (1..).zip(pairs) {
            let kind = argument.kind();
            if !kind.suits(parameter) {
                return Err(self.refusal(format!(
                    "argument {position} of {} is {kind}, but its parameter is {parameter}",
                    arguments.len()
                )));
            }
        }
        Ok(())
    }

    /// Gives the number of such blocks that are resident.
    fn check_shape(&self, shape: Shape) -> Result<u32> {
        let refuse = |problem| Err(self.refusal(problem));
        let (blocks, threads) = (shape.blocks, shape.threads);
        if [blocks.x, blocks.y, blocks.z]
            .iter()
            .zip(MOST_BLOCKS)
            .any(|(&count, most)| count == 0 || count > most)
        {
            return refuse(format!(
                "a grid of {} x {} x {} blocks is empty or larger than {MOST_BLOCKS:?}",
                blocks.x, blocks.y, blocks.z
            ));
        }
        let resident = match shape.block_threads() == 0 || threads.z > DEEPEST_BLOCK {
            true => 0,
            false => self.resident_blocks(shape)?,
        };
        if resident == 0 {
            return refuse(format!(
                "a block of {} x {} x {} threads with {} bytes of shared memory is empty or does not fit a multiprocessor",
                threads.x, threads.y, threads.z, shape.shared_bytes
            ));
        }
        Ok(resident)
    }

    /// This PE's `outcome`, if every PE's is a success and every PE's grid is co-resident.
    fn agree_on_launch<T>(&self, shape: Shape, outcome: Result<T>) -> Result<T> {
        let mut value = None;
        let demand = self.check_shape(shape).and(outcome).and_then(|own| {
            value = Some(own);
            Ok(Demand {
                share: self.runtime.share,
                blocks: shape.block_count(),
                blocks_per_multiprocessor: self.loaded.blocks_per_multiprocessor(&shape)?,
            })
        });
        let demands = self
            .runtime
            .consensus
            .gather_out_of_turn("a collective launch", demand)?;
        for (pe, demand) in demands.iter().enumerate() {
            let room = room_for(&demands, pe);
            if demand.blocks > room.into() {
                return Err(self.refusal(format!(
                    "on PE {pe}: {} blocks are not co-resident: its share of the device, {} multiprocessors, is sure to hold {room}",
                    demand.blocks, demand.share.multiprocessors
                )));
            }
        }
        Ok(value.expect("this PE has had no error"))
    }

    fn refusal(&self, problem: String) -> Error {
        Error::Launch {
            kernel: self.name.to_string(),
            problem,
        }
    }
}
