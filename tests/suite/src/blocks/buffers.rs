//! Memory spaces, and copies between them.

use std::thread::{scope, sleep};

use rocshmem::blocks::{Buffer, Counts, Space};
use rocshmem::settings::names;
use rocshmem::{Cmp, Shape};
use rstest::rstest;

use super::{IMAGE, PAUSE};
use crate::harness::{Checked, Job, Pe, assert_refused, assert_same, noise};

#[rstest]
fn buffers(#[values("device", "host")] heap: &str) {
    Job::exactly(1).env(names::HEAP_KIND, heap).run(|pe| {
        for from in Space::ALL {
            for to in Space::ALL {
                copies_are_checked_and_counted(pe, from, to)?;
            }
        }
        kernels_reach_all_but_the_host_space(pe)?;
        a_dropped_buffer_outlives_its_queued_copies(pe)
    });
}

fn copies_are_checked_and_counted(pe: &Pe, from: Space, to: Space) -> Checked {
    let (source, dest) = (Buffer::new(pe, from, 1000)?, Buffer::new(pe, to, 900)?);
    let values = noise::<u16>(from as usize, to as usize, 0, 1000);
    source.write(0, &values)?;
    dest.copy_from(1, &source, 7..400)?;
    dest.copy_from_on(&pe.stream, 500, &source, 600..1000)?;
    dest.copy_from_on(&pe.stream, 900, &source, 1000..1000)?;
    for (offset, range) in [(0, 999..1001), (899, 0..2), (usize::MAX, 0..2), (901, 0..0)] {
        assert_refused(dest.copy_from(offset, &source, range.clone()), &["outside"]);
        assert_refused(
            dest.copy_from_on(&pe.stream, offset, &source, range),
            &["outside"],
        );
    }
    assert_refused(dest.copy_from(3, &dest, 0..4), &["overlap"]);
    assert_refused(dest.write(900, &[1]), &["outside"]);
    pe.stream.synchronize()?;

    let expected = [&[0], &values[7..400], &[0; 106], &values[600..]].concat();
    assert_same(
        &dest.read(0..900)?,
        &expected,
        format_args!("{from:?} to {to:?}"),
    );
    assert_eq!(
        source.counts(),
        Counts {
            sent: 3,
            received: 0
        }
    );
    assert_eq!(
        dest.counts(),
        Counts {
            sent: 0,
            received: 3
        }
    );
    assert_eq!(dest.as_sym().is_some(), to == Space::Symmetric);
    assert!(Buffer::<u16>::new(pe, from, 0)?.read(0..0)?.is_empty());
    Ok(())
}

fn kernels_reach_all_but_the_host_space(pe: &Pe) -> Checked {
    let kernel = pe.kernel(IMAGE, "append_digit")?;
    for space in Space::ALL {
        let number = Buffer::<u64>::new(pe, space, 1)?;
        number.write(0, &[4])?;
        let launched = pe.start(&pe.stream, &kernel, Shape::new(1, 1), &[&number, &2_u64]);
        if space == Space::Host {
            assert_refused(launched, &["cannot reach"]);
        } else {
            launched.and(pe.stream.synchronize())?;
            assert_eq!(number.read(0..1)?, [42]);
        }
    }
    Ok(())
}

fn a_dropped_buffer_outlives_its_queued_copies(pe: &Pe) -> Checked {
    let (source, dest) = (
        Buffer::new(pe, Space::Pinned, 1)?,
        Buffer::new(pe, Space::Device, 1)?,
    );
    let gate = pe.alloc_zeroed::<u64>(1)?;
    source.write(0, &[7_u64])?;
    pe.stream.wait_until(&gate, Cmp::Eq, 1)?;
    dest.copy_from_on(&pe.stream, 0, &source, 0..1)?;
    scope(|threads| {
        let dropper = threads.spawn(|| drop(source));
        sleep(PAUSE);
        let has_waited = !dropper.is_finished();
        pe.write(&gate, &[1]).map(|()| assert!(has_waited))
    })?;
    assert_eq!(dest.read(0..1)?, [7]);
    Ok(())
}
