//! Typed exchange buffers.

use std::fmt::Debug;
use std::thread::sleep;

use rocshmem::blocks::state::Started;
use rocshmem::blocks::{Arena, Exchange};
use rocshmem::{Cmp, Pod};

use super::{ARENA_BYTES, PAUSE, assert_fails_job, uneven};
use crate::harness::{Checked, Job, Pe, assert_refused, assert_same, noise};

#[test]
fn exchanges() {
    Job::on([1, 4]).run(|pe| {
        let arena = Arena::new(pe, ARENA_BYTES)?;
        buffers_are_reused_for_other_types_and_only_grow(pe, &arena)?;
        exchanges_overlap_in_opposite_orders(pe, &arena)?;
        a_fast_sender_waits_for_a_slow_receiver(pe, &arena)?;
        a_test_fails_until_the_sender_has_sent(pe, &arena)?;
        bad_counts_are_refused_everywhere(pe, &arena)?;
        memory_comes_back_once_all_have_dropped(pe, &arena)?;
        errors_in_a_round_fail_the_job(pe)
    });
}

fn uneven_exchange(pe: &Pe, arena: &Arena) -> Checked<Exchange> {
    let sends = Vec::from_iter((0..pe.n).map(|to| uneven(pe.me, to)));
    let receives = Vec::from_iter((0..pe.n).map(|from| uneven(from, pe.me)));
    Ok(Exchange::new(arena, &sends, &receives)?)
}

/// One edge, from PE 0 to the last PE.
fn one_way(pe: &Pe, arena: &Arena, count: usize) -> Checked<Exchange> {
    let counts = |me, peer| {
        let count = |other| {
            if (pe.me, other) == (me, peer) {
                count
            } else {
                0
            }
        };
        Vec::from_iter((0..pe.n).map(count))
    };
    Ok(Exchange::new(
        arena,
        &counts(0, pe.n - 1),
        &counts(pe.n - 1, 0),
    )?)
}

fn start<T: Pod>(pe: &Pe, exchange: Exchange, round: usize) -> Checked<Exchange<Started<T>>> {
    let exchange = exchange.begin::<T>("the same name")?;
    for to in 0..pe.n {
        pe.write(
            exchange.outgoing(to)?,
            &noise(pe.me, to, round, uneven(pe.me, to)),
        )?;
    }
    Ok(exchange.start(&pe.stream)?)
}

fn finish<T: Pod + Debug>(
    pe: &Pe,
    started: Exchange<Started<T>>,
    round: usize,
) -> Checked<Exchange> {
    let exchange = started.wait()?;
    for from in 0..pe.n {
        let expected = noise::<T>(from, pe.me, round, uneven(from, pe.me));
        let what = format_args!("round {round} from PE {from}");
        assert_same(&pe.read(exchange.incoming(from)?)?, &expected, what);
    }
    assert_refused(exchange.incoming(pe.n), &["out of range"]);
    Ok(exchange.finish(&pe.stream)?)
}

fn buffers_are_reused_for_other_types_and_only_grow(pe: &Pe, arena: &Arena) -> Checked {
    let mut exchange = uneven_exchange(pe, arena)?;
    for round in 0..2 {
        exchange = finish(pe, start::<u8>(pe, exchange, round)?, round)?;
        exchange = finish(pe, start::<[u32; 3]>(pe, exchange, round + 2)?, round + 2)?;
        exchange = finish(pe, start::<u64>(pe, exchange, round + 4)?, round + 4)?;
        let received: usize = (0..pe.n).map(|from| uneven(from, pe.me)).sum();
        let sent: usize = (0..pe.n).map(|to| uneven(pe.me, to)).sum();
        assert_eq!(exchange.receiver().capacity(), 12 * received);
        assert_eq!(exchange.sender().capacity(), 12 * sent);
    }
    Ok(())
}

fn exchanges_overlap_in_opposite_orders(pe: &Pe, arena: &Arena) -> Checked {
    let mut idle = Vec::new();
    for number in 0..5 {
        idle.push((number, uneven_exchange(pe, arena)?));
    }
    if pe.me % 2 == 1 {
        idle.reverse();
    }
    for round in [0, 10, 20] {
        let mut started = Vec::new();
        for (number, exchange) in std::mem::take(&mut idle) {
            started.push((number, start::<u32>(pe, exchange, round + number)?));
        }
        for (number, exchange) in started.into_iter().rev() {
            idle.push((number, finish(pe, exchange, round + number)?));
        }
    }
    Ok(())
}

/// There are enough rounds for a signal's count of them to wrap.
fn a_fast_sender_waits_for_a_slow_receiver(pe: &Pe, arena: &Arena) -> Checked {
    let (mut sender, mut receiver) = one_way(pe, arena, 40)?.split();
    let last = pe.n - 1;
    for round in 0..260 {
        let message = noise::<u16>(0, last, round, 40);
        if pe.me == 0 {
            let filling = sender.begin::<u16>("fast")?;
            pe.write(filling.view(last)?, &message)?;
            sender = filling.start(&pe.stream)?.wait()?.finish();
        }
        if pe.me == last {
            let arrived = receiver.start::<u16>("slow").wait()?;
            if round < 4 {
                sleep(PAUSE);
            }
            assert_same(
                &pe.read(arrived.view(0)?)?,
                &message,
                format_args!("round {round}"),
            );
            receiver = arrived.finish(&pe.stream)?;
        }
    }
    Ok(pe.barrier_all()?)
}

fn a_test_fails_until_the_sender_has_sent(pe: &Pe, arena: &Arena) -> Checked {
    let (exchange, gate) = (one_way(pe, arena, 1)?, pe.alloc_zeroed::<u64>(1)?);
    let filling = exchange.begin::<u64>("held back")?;
    let stream = pe.stream()?;
    if pe.me == 0 {
        stream.wait_until(&gate, Cmp::Eq, 1)?;
    }
    let started = filling.start(&stream)?;
    sleep(PAUSE);
    if pe.me == 0 || pe.me == pe.n - 1 {
        assert!(!started.test()?);
    }
    pe.process.meet()?;
    pe.write(&gate, &[1])?;
    while !started.test()? {}
    drop(started.wait()?.finish(&stream)?);
    Ok(stream.synchronize()?)
}

fn bad_counts_are_refused_everywhere(pe: &Pe, arena: &Arena) -> Checked {
    let ones = vec![1; pe.n];
    for wrong in [0, 2] {
        let mut receives = ones.clone();
        if pe.me == pe.n - 1 {
            receives[0] = wrong;
        }
        let cause = format!(
            "PE 0 sends 1 elements to PE {}, which expects {wrong}",
            pe.n - 1
        );
        assert_refused(Exchange::new(arena, &ones, &receives), &[&cause]);
    }
    let short = &ones[usize::from(pe.me == 0)..];
    assert_refused(Exchange::new(arena, short, &ones), &["a count for each"]);
    Ok(())
}

fn memory_comes_back_once_all_have_dropped(pe: &Pe, arena: &Arena) -> Checked {
    let free_after_reclaiming = || -> Checked<usize> {
        pe.stream.synchronize()?;
        drop(one_way(pe, arena, 0)?);
        Ok(arena.free_bytes())
    };
    let before = free_after_reclaiming()?;
    let exchange = finish(pe, start::<u64>(pe, uneven_exchange(pe, arena)?, 0)?, 0)?;
    let kept = (pe.me == 0).then_some(exchange);
    assert!(free_after_reclaiming()? < before);
    drop(kept);
    assert_eq!(free_after_reclaiming()?, before);
    Ok(())
}

fn errors_in_a_round_fail_the_job(pe: &Pe) -> Checked {
    assert_fails_job(
        pe,
        "`in`: PE 0 sends elements of 4 bytes, but PE 0 expects elements of 8",
        |_, arena| {
            let own = Vec::from_iter((0..pe.n).map(|other| usize::from(other == pe.me)));
            Ok(Exchange::new(arena, &own, &own)?.split())
        },
        |world, (sender, receiver)| {
            drop(sender.begin::<f32>("out")?.start(&world.stream()?)?);
            receiver.start::<f64>("in").wait().map(drop)
        },
    )?;
    assert_fails_job(
        pe,
        "`wide`: the arena is full",
        |_, arena| one_way(pe, arena, 1000),
        |_, exchange| exchange.begin::<u64>("wide").map(drop),
    )
}
