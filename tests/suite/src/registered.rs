//! The program's own buffers as the local side of network transfers.

use rocshmem::blocks::{Buffer, Space};
use rocshmem::settings::names;
use rocshmem::{Image, Shape};

use crate::harness::{Checked, Job, Pe, Scope, assert_refused, assert_same, stamps};

const IMAGE: Image = rocshmem::include_image!("copies");
const LEN: usize = 40_000;

fn the_host_puts_and_gets(pe: &Pe) -> Checked {
    let (remote, mut own) = (pe.alloc::<u64>(LEN)?, stamps(pe.me, pe.next, 0, LEN));
    // SAFETY: the vector outlives the registration.
    let registration = unsafe { pe.register_buffer(own.as_mut_ptr(), LEN) }?;
    pe.put(&remote, &own, pe.next)?;
    // The source of a blocking put is free on return.
    own.fill(0);
    pe.barrier_all()?;
    assert_same(
        &pe.read(&remote)?,
        &stamps(pe.previous, pe.me, 0, LEN),
        "put",
    );
    pe.get(&mut own[1..], remote.slice(1..), pe.next)?;
    assert_same(&own[1..], &stamps(pe.me, pe.next, 0, LEN)[1..], "get");

    // SAFETY: the same holds for a part of it.
    let part = || unsafe { pe.register_buffer(own.as_ptr().add(8).cast_mut(), 8) };
    assert_refused(part(), &["overlap"]);
    drop(registration);
    drop(part()?);
    // SAFETY: nothing is registered: the first is no buffer, and the second is in the heap.
    unsafe {
        assert_refused(
            pe.register_buffer(std::ptr::null_mut::<u8>(), 8),
            &["no buffer"],
        );
        drop(pe.register_buffer(remote.as_ptr(), LEN)?);
    }
    Ok(pe.barrier_all()?)
}

fn a_kernel_puts_and_gets(pe: &Pe, space: Space) -> Checked {
    let (kernel, remote) = (pe.kernel(IMAGE, "copy_list")?, pe.alloc::<u64>(LEN)?);
    let (own, copy) = (
        Buffer::<u64>::new(pe, space, LEN)?,
        pe.alloc_from(&[0, 0, 8 * LEN as u64])?,
    );
    own.write(0, &stamps(pe.me, pe.next, 1, LEN))?;
    // SAFETY: the buffer outlives the registration, and its kernels are awaited.
    let _registration = unsafe { pe.register_buffer(own.as_ptr(), LEN) }?;
    let (shape, scope) = (
        Shape::new(1, pe.group_size(Scope::Block)),
        Scope::Block as u32,
    );
    let ([put, get], nbi) = ([0_u32, 1], 1_u32);
    pe.run(
        &kernel,
        shape,
        &[&scope, &put, &nbi, &remote, &own, &copy, &1_usize],
    )?;
    pe.barrier_all()?;
    assert_same(
        &pe.read(&remote)?,
        &stamps(pe.previous, pe.me, 1, LEN),
        format!("put from {space:?}"),
    );
    // That kernel gets from the previous PE.
    pe.run(
        &kernel,
        shape,
        &[&scope, &get, &nbi, &own, &remote, &copy, &1_usize],
    )?;
    let before = (pe.previous + pe.n - 1) % pe.n;
    assert_same(
        &own.read(0..LEN)?,
        &stamps(before, pe.previous, 1, LEN),
        format!("get to {space:?}"),
    );
    Ok(pe.barrier_all()?)
}

#[test]
fn buffers_are_the_local_side_of_transfers() {
    Job::exactly(2).env(names::DISABLE_IPC, "1").run(|pe| {
        the_host_puts_and_gets(pe)?;
        a_kernel_puts_and_gets(pe, Space::Pinned)?;
        a_kernel_puts_and_gets(pe, Space::Device)
    });
}
