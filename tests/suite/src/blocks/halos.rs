//! Halo plans.

use std::fmt::Debug;
use std::thread::sleep;

use rocshmem::blocks::{Arena, Buffer, Halo, Neighbour, Space};
use rocshmem::{Pod, Shape};

use super::{ARENA_BYTES, IMAGE, PAUSE, assert_fails_job, uneven};
use crate::harness::{Checked, Job, Pe, Scope, assert_refused, assert_same, noise, stamps};

/// A field's own elements. Room for as many ghost elements from each PE follows them.
const OWN: usize = 2503;

#[test]
fn halos() {
    Job::on([1, 4]).run(|pe| {
        let arena = Arena::new(pe, ARENA_BYTES)?;
        uneven_lists_arrive::<u64>(pe, &arena, Space::Device)?;
        uneven_lists_arrive::<[u32; 3]>(pe, &arena, Space::Symmetric)?;
        uneven_lists_arrive::<[u8; 3]>(pe, &arena, Space::Pinned)?;
        halos_overlap_in_opposite_orders(pe, &arena)?;
        a_fast_sender_waits_for_a_slow_receiver(pe, &arena)?;
        elements_are_sent_before_they_are_overwritten(pe, &arena)?;
        a_users_kernel_does_both_steps(pe, &arena)?;
        bad_lists_are_refused_everywhere(pe, &arena)?;
        assert_fails_job(
            pe,
            "fields of 9 elements is given one of 8",
            |world, arena| Ok((Halo::<u8>::new(arena, 9, &[])?, world.alloc(8)?)),
            |world, (mut halo, field)| halo.exchange(&world.stream()?, &field),
        )
    });
}

fn lists(pe: &Pe, other: usize) -> Neighbour {
    Neighbour {
        pe: other,
        send: sent(pe.me, other),
        receive: Vec::from_iter(
            (0..uneven(other, pe.me)).map(|i| ((other + 2) * OWN - 1 - i) as u32),
        ),
    }
}

fn sent(from: usize, to: usize) -> Vec<u32> {
    Vec::from_iter((0..uneven(from, to)).map(|i| ((i * 37 + to) % OWN) as u32))
}

fn uneven_halo<T: Pod>(pe: &Pe, arena: &Arena, space: Space) -> Checked<(Halo<T>, Buffer<T>)> {
    let neighbours = Vec::from_iter((0..pe.n).rev().map(|other| lists(pe, other)));
    let field = Buffer::new(pe, space, (pe.n + 1) * OWN)?;
    Ok((Halo::new(arena, field.len(), &neighbours)?, field))
}

fn fill<T: Pod>(pe: &Pe, field: &Buffer<T>, round: usize) -> Checked {
    Ok(field.write(0, &noise(pe.me, 0, round, field.len()))?)
}

/// Checks the ghost elements, and that no other has changed.
fn check<T: Pod + Debug>(pe: &Pe, field: &Buffer<T>, round: usize) -> Checked {
    pe.stream.synchronize()?;
    let mut expected = noise::<T>(pe.me, 0, round, field.len());
    for from in 0..pe.n {
        let theirs = noise::<T>(from, 0, round, OWN);
        for (ghost, index) in lists(pe, from).receive.into_iter().zip(sent(from, pe.me)) {
            expected[ghost as usize] = theirs[index as usize];
        }
    }
    assert_same(
        &field.read(0..field.len())?,
        &expected,
        format_args!("round {round}"),
    );
    Ok(())
}

fn uneven_lists_arrive<T: Pod + Debug>(pe: &Pe, arena: &Arena, space: Space) -> Checked {
    let (mut halo, field) = uneven_halo::<T>(pe, arena, space)?;
    for round in 0..4 {
        fill(pe, &field, round)?;
        // The two ends need not use the same form.
        if (round + pe.me).is_multiple_of(2) {
            halo.exchange(&pe.stream, &field)?;
        } else {
            halo = halo.start(&pe.stream, &field)?.finish(&pe.stream, &field)?;
        }
        check(pe, &field, round)?;
    }
    Ok(())
}

fn halos_overlap_in_opposite_orders(pe: &Pe, arena: &Arena) -> Checked {
    let mut idle = Vec::new();
    for number in 0..5 {
        idle.push((number, uneven_halo::<u32>(pe, arena, Space::Symmetric)?));
    }
    if pe.me % 2 == 1 {
        idle.reverse();
    }
    for round in [0, 10, 20] {
        let mut started = Vec::new();
        for (number, (halo, field)) in std::mem::take(&mut idle) {
            fill(pe, &field, round + number)?;
            started.push((number, halo.start(&pe.stream, &field)?, field));
        }
        for (number, halo, field) in started.into_iter().rev() {
            let halo = halo.finish(&pe.stream, &field)?;
            check(pe, &field, round + number)?;
            idle.push((number, (halo, field)));
        }
    }
    Ok(())
}

/// Each PE sends its first `count` elements to the next, and gets nothing back. In a chain, unlike
/// a ring, nothing but the plan holds PE 0 back. Gives the number of ghost elements too.
fn along(pe: &Pe, arena: &Arena, count: u32, is_ring: bool) -> Checked<(Halo<u64>, u32)> {
    let ghosts = if is_ring || pe.me > 0 { count } else { 0 };
    let sends = if is_ring || pe.next > 0 { count } else { 0 };
    let lists = |other| Neighbour {
        pe: other,
        send: Vec::from_iter((0..sends).filter(|_| other == pe.next)),
        receive: Vec::from_iter((count..count + ghosts).filter(|_| other == pe.previous)),
    };
    let neighbours = Vec::from_iter((0..pe.n).map(lists));
    Ok((Halo::new(arena, 2 * count as usize, &neighbours)?, ghosts))
}

fn a_fast_sender_waits_for_a_slow_receiver(pe: &Pe, arena: &Arena) -> Checked {
    const COUNT: usize = 1500;
    let (mut halo, ghosts) = along(pe, arena, COUNT as u32, false)?;
    let field = pe.alloc::<u64>(2 * COUNT)?;
    for round in 0..6 {
        if pe.me % 2 == 1 {
            sleep(PAUSE);
        }
        pe.write(&field, &stamps(pe.me, 0, round, COUNT))?;
        halo.exchange(&pe.stream, &field)?;
        pe.stream.synchronize()?;
        let found = pe.read(field.slice(COUNT..COUNT + ghosts as usize))?;
        assert_same(
            &found,
            &stamps(pe.previous, 0, round, found.len()),
            "a slow receiver",
        );
    }
    Ok(())
}

fn elements_are_sent_before_they_are_overwritten(pe: &Pe, arena: &Arena) -> Checked {
    const COUNT: u32 = 5000;
    let reversal = Neighbour {
        pe: pe.me,
        send: Vec::from_iter(0..COUNT),
        receive: Vec::from_iter((0..COUNT).rev()),
    };
    let mut values = stamps(pe.me, 0, 0, COUNT as usize);
    let field = pe.alloc_from(&values)?;
    Halo::<u64>::new(arena, values.len(), &[reversal])?.exchange(&pe.stream, &field)?;
    pe.stream.synchronize()?;
    values.reverse();
    assert_same(&pe.read(&field)?, &values, "a reversal in place");
    Ok(())
}

fn a_users_kernel_does_both_steps(pe: &Pe, arena: &Arena) -> Checked {
    const COUNT: u32 = 1100;
    let kernel = pe.kernel(IMAGE, "halo_rounds")?;
    let (field, rounds) = (
        pe.alloc::<u64>(2 * COUNT as usize)?,
        pe.rounds(12, 2000) as u32,
    );
    for is_ring in [true, false] {
        let (halo, ghosts) = along(pe, arena, COUNT, is_ring)?;
        let delay = pe.me as u32 % 2 * 20;
        let shape = Shape::new(1, pe.group_size(Scope::Block));
        pe.run(
            &kernel,
            shape,
            &[&halo, &field, &COUNT, &ghosts, &rounds, &delay],
        )?;
    }
    Ok(())
}

fn bad_lists_are_refused_everywhere(pe: &Pe, arena: &Arena) -> Checked {
    let lists = |pe, send: &[u32], receive: &[u32]| Neighbour {
        pe,
        send: send.into(),
        receive: receive.into(),
    };
    for (bad, cause) in [
        (
            vec![lists(0, &[10], &[1])],
            "index 10 in the lists for PE 0 is out of range",
        ),
        (
            vec![lists(0, &[1], &[11])],
            "index 11 in the lists for PE 0 is out of range",
        ),
        (
            vec![lists(0, &[1, 2], &[3, 3])],
            "index 3 is received twice",
        ),
        (vec![lists(0, &[], &[]); 2], "PE 0 is listed twice"),
        (vec![lists(999, &[], &[])], "PE 999 is out of range"),
        (
            vec![lists(0, &[1, 2], &[])],
            "sends 2 elements to PE 0, which expects 0",
        ),
    ] {
        let own = if pe.next == 0 { &bad[..] } else { &[] };
        assert_refused(Halo::<f32>::new(arena, 10, own), &[cause]);
    }
    Ok(())
}
