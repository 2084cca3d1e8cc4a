//! OpenCL buffers as end points. It needs an OpenCL platform, such as PoCL, and fails without one.

use rocshmem::blocks::opencl::ClBuffer;
use rocshmem::blocks::opencl::opencl3::command_queue::CommandQueue;
use rocshmem::blocks::opencl::opencl3::context::Context;
use rocshmem::blocks::opencl::opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use rocshmem::blocks::opencl::opencl3::event::{create_user_event, set_user_event_status};
use rocshmem::blocks::opencl::opencl3::memory::{self, CL_MEM_READ_WRITE};
use rocshmem::blocks::{Buffer, Counts, Space};

use crate::harness::{Checked, Job, assert_refused, assert_same, noise};

const CL_COMPLETE: i32 = 0;

#[test]
fn copies_to_and_from_every_space() {
    Job::exactly(1).run(|pe| {
        let devices = get_all_devices(CL_DEVICE_TYPE_ALL)?;
        let device = Device::new(*devices.first().ok_or("there is no OpenCL device")?);
        let context = Context::from_device(&device)?;
        let queue = CommandQueue::create_default(&context, 0)?;
        let create = |len| -> Checked<ClBuffer<u32>> {
            let no_host_memory = std::ptr::null_mut();
            // SAFETY: it is given no host memory.
            let memory =
                unsafe { memory::Buffer::create(&context, CL_MEM_READ_WRITE, len, no_host_memory) };
            Ok(ClBuffer::new(memory?)?)
        };
        for space in Space::ALL {
            let (mut first, mut second) = (create(100)?, create(60)?);
            let (source, dest) = (Buffer::new(pe, space, 90)?, Buffer::new(pe, space, 50)?);
            let values = noise::<u32>(space as usize, 0, 0, 90);
            source.write(0, &values)?;
            first.copy_from(&queue, 20, &source, 10..90)?.wait()?;
            first.copy_to(&queue, 25..35, &dest, 0)?.wait()?;

            // These return although the queue is held up, and later run in its order.
            let gate = create_user_event(context.get()).map_err(|code| code.to_string())?;
            // SAFETY: the event is this context's.
            unsafe { queue.enqueue_barrier_with_wait_list(&[gate]) }?;
            let transfers = [
                first.copy_from(&queue, 0, &source, 0..20)?,
                second.copy_from_cl(&queue, 30, &first, 5..35)?,
                second.copy_to(&queue, 30..60, &dest, 20)?,
                second.copy_to(&queue, 60..60, &dest, 50)?,
            ];
            set_user_event_status(gate, CL_COMPLETE).map_err(|code| code.to_string())?;
            transfers
                .into_iter()
                .try_for_each(|transfer| transfer.wait())?;
            let expected = [&values[15..25], &[0; 10], &values[5..20], &values[10..25]].concat();
            assert_same(&dest.read(0..50)?, &expected, format_args!("{space:?}"));

            assert_refused(first.copy_from(&queue, 99, &source, 0..2), &["outside"]);
            assert_refused(first.copy_from(&queue, 0, &source, 89..91), &["outside"]);
            assert_refused(first.copy_to(&queue, 99..101, &dest, 0), &["outside"]);
            assert_refused(first.copy_to(&queue, 0..2, &dest, 49), &["outside"]);
            assert_refused(second.copy_from_cl(&queue, 0, &first, 0..61), &["outside"]);
            let counts = [
                source.counts(),
                first.counts(),
                second.counts(),
                dest.counts(),
            ];
            let expected = [(2, 0), (2, 2), (2, 1), (0, 3)];
            assert_eq!(
                counts,
                expected.map(|(sent, received)| Counts { sent, received })
            );
        }
        Ok(())
    });
}
