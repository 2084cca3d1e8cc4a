//! What safe code can reach of an arena.

use std::thread::{scope, sleep};

use rocshmem::blocks::state::Started;
use rocshmem::blocks::{Arena, Exchange, Halo, Neighbour, Window};
use rocshmem::{Atomic, Cmp, SignalOp, Stream, Strides, Sym, SymSlice};

use super::{ARENA_BYTES, PAUSE};
use crate::harness::{Checked, Job, Pe, assert_refused};

const FOREIGN: [&str; 1] = ["is a range of an arena, which only PE"];
const COUNT: usize = 1024;

/// Tries each call that takes a peer's memory with `view` as that memory.
fn assert_stays_home(pe: &Pe, view: SymSlice<'_, u64>, sym: &Sym<u64>) {
    let (stream, peer, one) = (&pe.stream, pe.next, Strides::new(1, 1, 1));
    let (word, set) = (sym.at(0), SignalOp::Set);
    for outcome in [
        pe.put(view, &[1], peer),
        pe.get(&mut [0], view, peer),
        pe.put_nbi(view, word, peer),
        pe.get_nbi(word, view.at(0), peer),
        pe.iput(view, &[1], one, peer),
        pe.iget(&mut [0], view, one, peer),
        pe.atomic_add(view, 1, peer),
        pe.atomic_fetch(view, peer).map(drop),
        pe.atomic_nbi(word, view, Atomic::inc(), peer),
        pe.put_signal(view, &[1], sym, 1, set, peer),
        pe.put_signal(sym, &[1], view, 1, set, peer),
        pe.put_signal_nbi(view, word, sym, 1, set, peer),
        pe.put_signal_nbi(sym, word, view, 1, set, peer),
        pe.send(view.cast(), &[1_u8], 1, peer),
        pe.ptr(view, peer).map(drop),
        stream.put(view, word, peer),
        stream.get(word, view.at(0), peer),
        stream.p(view, 1, peer),
        stream.iput(view, sym, one, peer),
        stream.iget(sym, view, one, peer),
        stream.put_signal(view, word, sym, 1, set, peer),
        stream.signal_set(view, 1, peer),
        stream.send(view.cast(), word, 1, peer),
    ] {
        assert_refused(outcome, &FOREIGN);
    }
}

#[test]
fn a_view_cannot_be_aimed_at_a_peer() {
    Job::exactly(2).run(|pe| {
        let (arena, sym) = (Arena::new(pe, ARENA_BYTES)?, pe.alloc_zeroed::<u64>(4)?);
        let window = Window::publish(&arena, 0, &[(pe.me as u64, 32)])?;
        assert_stays_home(pe, window.slot(pe.me as u64)?.local()?, &sym);

        let exchange = Exchange::new(&arena, &[4; 2], &[4; 2])?.begin::<u64>("views")?;
        assert_stays_home(pe, exchange.outgoing(pe.next)?, &sym);
        let exchange = exchange.start(&pe.stream)?.wait()?;
        assert_stays_home(pe, exchange.incoming(pe.next)?, &sym);
        Ok(())
    });
}

#[test]
fn a_view_is_the_local_side_of_transfers() {
    Job::exactly(2).run(|pe| {
        let (arena, sym) = (Arena::new(pe, ARENA_BYTES)?, pe.alloc_zeroed::<u64>(2)?);
        let window = Window::publish(&arena, 0, &[(pe.me as u64, 32)])?;
        let view = window.slot(pe.me as u64)?.local::<u64>()?;
        let own = 10 + pe.me as u64;
        pe.put(view, &[own, own], pe.me)?;
        pe.quiet()?;
        pe.put_nbi(sym.at(0), view.at(0), pe.next)?;
        pe.stream.put(sym.at(1), view.at(1), pe.next)?;
        pe.stream.synchronize()?;
        pe.barrier_all()?;
        pe.get_nbi(view.at(2), sym.at(0), pe.next)?;
        pe.stream.get(view.at(3), sym.at(1), pe.next)?;
        pe.stream.synchronize()?;
        pe.quiet()?;
        assert_eq!(pe.read(view)?, [own; 4]);
        Ok(())
    });
}

#[test]
fn a_slots_lock_is_no_memory_of_other_pes() {
    Job::exactly(2).run(|pe| {
        let arena = Arena::new(pe, ARENA_BYTES)?;
        let window = Window::publish(&arena, 0, &[(pe.me as u64, 8)])?;
        let lock = window.slot(1)?.lock();
        assert_refused(pe.p(lock, 1, 1), &FOREIGN);
        if pe.me == 1 {
            assert_refused(pe.write(lock, &[1]), &FOREIGN);
        }
        pe.stream.set_lock(lock)?;
        pe.stream.clear_lock(lock)?;
        Ok(pe.stream.synchronize()?)
    });
}

#[test]
fn the_heap_holds_no_address_and_no_index_of_a_halo_or_a_window() {
    const INDEX: u32 = 0x0badcafe;
    Job::exactly(1).run(|pe| {
        let arena = Arena::new(pe, 1 << 16)?;
        let lists = Neighbour {
            pe: 0,
            send: vec![INDEX],
            receive: vec![0],
        };
        let _halo = Halo::<u8>::new(&arena, INDEX as usize + 1, &[lists])?;
        let _window = Window::publish(&arena, 0, &[(0, 8)])?;
        let (extension, start) = (pe.extension(), pe.extension().heap_address());
        // SAFETY: it is only read.
        let heap = unsafe { extension.slice_at(start, 1 << 20) }.expect("the heap has 1 MiB");
        let addresses = start..start + (1 << 30);
        for word in pe.read(heap.cast::<u64>())? {
            assert!(!addresses.contains(&word) && word as u32 != INDEX);
        }
        Ok(())
    });
}

/// Runs a round of bytes on PE 1, which has `late` overwrite the message once `gate` is set. The
/// next round has words, so PE 1 grows in the wait for it.
fn start_growing(
    pe: &Pe,
    arena: &Arena,
    late: &Stream,
    gate: &Sym<u64>,
) -> Checked<Exchange<Started<u64>>> {
    let zeros = pe.alloc_zeroed::<u8>(COUNT)?;
    let (sends, receives) = ([0, COUNT * (1 - pe.me)], [COUNT * pe.me, 0]);
    let exchange = Exchange::new(arena, &sends, &receives)?.begin::<u8>("narrow")?;
    let exchange = exchange.start(&pe.stream)?.wait()?;
    if pe.me == 1 {
        late.wait_until(gate, Cmp::Eq, 1)?;
        late.put(exchange.incoming(0)?, &zeros, 1)?;
    }
    let exchange = exchange.finish(&pe.stream)?.begin::<u64>("wide")?;
    if pe.me == 0 {
        pe.write(exchange.outgoing(1)?, &[u64::MAX; COUNT])?;
    }
    Ok(exchange.start(&pe.stream)?)
}

#[test]
fn growing_keeps_the_old_buffer_while_another_stream_uses_it() {
    Job::exactly(2).run(|pe| {
        let (arena, late) = (Arena::new(pe, ARENA_BYTES)?, pe.stream()?);
        let gate = pe.alloc_zeroed::<u64>(1)?;
        let exchange = start_growing(pe, &arena, &late, &gate)?.wait()?;
        pe.write(&gate, &[1])?;
        late.synchronize()?;
        assert!(pe.read(exchange.incoming(0)?)? == vec![u64::MAX; COUNT * pe.me]);
        Ok(())
    });
}

#[test]
fn growing_in_a_full_arena_waits_for_that_stream() {
    Job::exactly(2).run(|pe| {
        // Beside its slot, PE 1 has room for the wide buffer, but not for the narrow one as well.
        let (arena, late) = (Arena::new(pe, 13 * COUNT + COUNT / 2)?, pe.stream()?);
        let _window = Window::publish(&arena, 0, &[(pe.me as u64, 4 * COUNT * pe.me)])?;
        let gate = pe.alloc_zeroed::<u64>(1)?;
        let started = start_growing(pe, &arena, &late, &gate)?;
        let exchange = scope(|threads| {
            threads.spawn(|| {
                sleep(4 * PAUSE);
                pe.write(&gate, &[1]).expect("the job is sound");
            });
            started.wait()
        })?;
        late.synchronize()?;
        assert!(pe.read(exchange.incoming(0)?)? == vec![u64::MAX; COUNT * pe.me]);
        Ok(())
    });
}
