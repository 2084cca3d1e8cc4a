//! Allocation. Each check leaves the heap as it found it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::Duration;

use rocshmem::settings::names;
use rocshmem::{Cmp, Error, Pod, Sym};

use crate::harness::{Checked, GUARD, Job, Pe, assert_refused, assert_same, stamps};

const HEAP: usize = 8 << 20;

fn address<T: Pod>(sym: &Sym<T>) -> usize {
    sym.as_ptr() as usize
}

/// The largest block that can be had, from the error for one that cannot.
fn largest_free(pe: &Pe) -> usize {
    match pe.alloc::<u8>(HEAP + 1) {
        Err(Error::HeapFull { largest, .. }) => largest,
        other => panic!("more than the whole heap gave {other:?}"),
    }
}

fn zeros_are_in_place_before_any_pe_returns(pe: &Pe) -> Checked {
    const LEN: usize = 4 << 20;
    let mut expected = vec![0; LEN];
    expected[LEN - 1] = 1;
    for _ in 0..pe.rounds(8, 8) {
        let dirty = pe.alloc_from(&vec![GUARD; LEN])?;
        let place = address(&dirty);
        pe.free(dirty)?;
        let zeroed = pe.alloc_zeroed::<u8>(LEN)?;
        pe.p(zeroed.at(LEN - 1), 1, pe.next)?;
        assert_eq!(address(&zeroed), place, "a freed block is used again");
        pe.barrier_all()?;
        assert_same(&pe.read(&zeroed)?, &expected, "zeros, and an early put");
    }
    Ok(())
}

fn blocks_are_aligned_apart_and_symmetric(pe: &Pe) -> Checked {
    let mut blocks = vec![pe.alloc::<u8>(1)?];
    for alignment in [1, 256, 4096, 1 << 16, 2 << 20] {
        let block = pe.alloc_aligned::<u8>(1001, alignment)?;
        assert_eq!(address(&block) % alignment.max(128), 0, "{alignment}");
        blocks.push(block);
    }
    for (index, block) in blocks.iter().enumerate() {
        pe.put(
            block,
            &vec![(pe.me * 8 + index) as u8; block.len()],
            pe.next,
        )?;
    }
    pe.barrier_all()?;
    for (index, block) in blocks.iter().enumerate() {
        let expected = vec![(pe.previous * 8 + index) as u8; block.len()];
        assert_same(&pe.read(block)?, &expected, format!("block {index}"));
    }
    for alignment in [0, 48, 3 << 20] {
        assert_refused(pe.alloc_aligned::<u8>(8, alignment), &["power of two"]);
    }
    Ok(())
}

fn realloc_keeps_the_contents(pe: &Pe) -> Checked {
    let data = stamps(pe.me, pe.me, 0, 1000);
    let mut block = pe.alloc_aligned::<u64>(data.len(), 4096)?;
    pe.write(&block, &data)?;
    let check = |block: &Sym<u64>, len: usize, what: &str| -> Checked {
        assert_eq!((block.len(), address(block) % 4096), (len, 0), "{what}");
        let kept = len.min(data.len());
        assert_same(&pe.read(block.slice(..kept))?, &data[..kept], what);
        Ok(())
    };
    pe.realloc(&mut block, 3000)?;
    check(&block, 3000, "grown")?;

    let (_in_the_way, place) = (pe.alloc::<u64>(5000)?, address(&block));
    pe.realloc(&mut block, 50_000)?;
    assert_ne!(address(&block), place);
    check(&block, 50_000, "moved")?;

    let place = address(&block);
    assert_refused(pe.realloc(&mut block, HEAP), &["heap is full"]);
    assert_eq!(address(&block), place);
    assert_ne!(address(&pe.alloc_zeroed::<u64>(50_000)?), place);
    check(&block, 50_000, "after a failure")?;

    pe.realloc(&mut block, 10)?;
    check(&block, 10, "shrunk")?;
    pe.realloc(&mut block, 0)?;
    assert!(block.is_empty());
    pe.realloc(&mut block, 7)?;
    assert_eq!(block.len(), 7);
    Ok(())
}

fn a_full_heap_is_explained_and_free_blocks_join(pe: &Pe) -> Checked {
    let room = largest_free(pe);
    let third = room / 3 / 128 * 128;
    let (first, second) = (pe.alloc::<u8>(third)?, pe.alloc::<u8>(third)?);
    let last = pe.alloc::<u8>(room - 2 * third)?;
    assert_refused(
        pe.alloc::<u8>(1),
        &["1 bytes were requested", "0 of 8388608"],
    );
    pe.free(first)?;
    pe.free(last)?;
    let (requested, free) = (
        format!("{} bytes", 2 * third),
        format!("{} of", room - third),
    );
    assert_refused(
        pe.alloc::<u8>(2 * third),
        &[&requested, &free, names::HEAP_SIZE],
    );
    assert_refused(pe.alloc::<u64>(usize::MAX), &["heap is full"]);
    pe.free(second)?;
    assert_eq!(pe.alloc::<u8>(room)?.len(), room);
    Ok(())
}

/// The other PEs make no collective call meanwhile.
fn empty_blocks_do_not_synchronize(pe: &Pe) -> Checked {
    if pe.me == 0 {
        assert!(pe.alloc_zeroed::<u64>(0)?.is_empty());
        pe.free(pe.alloc::<u64>(0)?)?;
    }
    pe.process.meet()
}

fn alloc_and_free_wait_for_every_pe(pe: &Pe) -> Checked {
    let arrived = pe.alloc_zeroed::<u64>(1)?;
    let arrive_late = |call: u64| -> Checked {
        if pe.me == pe.n - 1 {
            thread::sleep(Duration::from_millis(30));
            (0..pe.n).try_for_each(|target| pe.p(&arrived, call, target))?;
        }
        Ok(())
    };
    arrive_late(1)?;
    let block = pe.alloc::<u8>(1)?;
    assert!(pe.g(&arrived, pe.me)? >= 1, "alloc returned early");
    arrive_late(2)?;
    pe.free(block)?;
    assert_eq!(pe.g(&arrived, pe.me)?, 2, "free returned early");
    Ok(())
}

fn drops_need_no_agreement(pe: &Pe) -> Checked {
    let room = largest_free(pe);
    let mut blocks = (0..8)
        .map(|_| pe.alloc::<u8>(4096))
        .collect::<Result<Vec<_>, _>>()?;
    blocks.rotate_left(pe.me % 8);
    drop(blocks);
    assert_eq!(largest_free(pe), room, "after drops in different orders");

    let mut block = Some(pe.alloc::<u8>(4096)?);
    if pe.me == pe.n - 1 {
        let unwind = || {
            let _dropped = block.take();
            resume_unwind(Box::new("a panic"))
        };
        catch_unwind::<_, ()>(AssertUnwindSafe(unwind)).expect_err("it panics");
    }
    if pe.n > 1 {
        let largest = largest_free(pe);
        // Strict mode leaves gaps.
        let is_held = largest == room - 4096 || pe.settings().check && largest < room - 4096;
        assert!(
            is_held,
            "{largest} of {room} bytes are free while some PEs hold a block"
        );
    }
    drop(block);
    assert_eq!(largest_free(pe), room, "after all have dropped it");
    Ok(())
}

fn a_block_outlives_its_handle_while_a_stream_uses_it(pe: &Pe) -> Checked {
    let (gate, copy) = (pe.alloc_zeroed::<u64>(1)?, pe.alloc::<u64>(100)?);
    let data = stamps(pe.me, pe.me, 0, 100);
    let block = pe.alloc_from(&data)?;
    let place = address(&block);
    if pe.me == 0 {
        pe.stream.wait_until(&gate, Cmp::Eq, 1)?;
        pe.stream.get(&copy, &block, pe.next)?;
    }
    drop(block);
    let other = pe.alloc::<u64>(100)?;
    assert_ne!(
        address(&other),
        place,
        "a block that is in use was given out"
    );
    pe.p(&gate, 1, pe.me)?;
    pe.stream.synchronize()?;
    if pe.me == 0 {
        assert_same(&pe.read(&copy)?, &stamps(pe.next, pe.next, 0, 100), "copy");
    }
    // Strict mode shuns a block that has just been freed.
    assert_eq!(
        address(&pe.alloc::<u64>(100)?) == place,
        !pe.settings().check
    );
    Ok(())
}

fn an_empty_block_on_a_stream_holds_no_other(pe: &Pe) -> Checked {
    // Strict mode would not reuse a small block at once.
    const LEN: usize = HEAP / 8;
    let world = pe.process.side_world()?.init()?;
    let (first, gate) = (world.alloc::<u8>(LEN)?, world.alloc_zeroed::<u64>(1)?);
    let (empty, stream, place) = (world.alloc::<u64>(0)?, world.stream()?, address(&first));
    stream.wait_until(&gate, Cmp::Eq, 1)?;
    stream.put(&empty, &empty, pe.next)?;
    drop(first);
    assert_eq!(address(&world.alloc::<u8>(LEN)?), place);
    world.p(&gate, 1, pe.me)?;
    Ok(world.finalize()?)
}

fn a_mismatch_names_both_calls_on_every_pe(pe: &Pe) -> Checked {
    if pe.n == 1 {
        return Ok(());
    }
    let is_odd_one = pe.me == pe.n - 1;
    let odd_one = |call| format!("PE {} has {call}", pe.n - 1);
    assert_refused(
        pe.alloc::<u64>(if is_odd_one { 9 } else { 8 }),
        &["PE 0 has alloc(64 bytes", &odd_one("alloc(72 bytes")],
    );
    assert_refused(
        pe.alloc_aligned::<u64>(8, if is_odd_one { 512 } else { 256 }),
        &["aligned to 256", "aligned to 512"],
    );

    let mut blocks = vec![pe.alloc::<u8>(100)?, pe.alloc::<u8>(200)?];
    assert_refused(
        pe.realloc(&mut blocks[0], if is_odd_one { 400 } else { 300 }),
        &["to 300 bytes", "to 400 bytes"],
    );
    assert_refused(
        pe.free(blocks.remove(is_odd_one.into())),
        &["PE 0 has free(100 bytes", &odd_one("free(200 bytes")],
    );
    let result = match is_odd_one {
        true => pe.free(blocks.remove(0)),
        false => pe.alloc_zeroed::<u8>(5).map(drop),
    };
    assert_refused(
        result,
        &["PE 0 has alloc_zeroed(5 bytes", &odd_one("free(100 bytes")],
    );
    Ok(())
}

#[test]
fn a_block_may_be_aligned_to_more_than_a_huge_page() {
    Job::on([1, 3]).env(names::HEAP_SIZE, "20MiB").run(|pe| {
        let _in_the_way = pe.alloc::<u8>(1)?;
        let block = pe.alloc_aligned::<u64>(1, 8 << 20)?;
        assert_eq!(address(&block) % (8 << 20), 0);
        pe.p(&block, pe.me as u64, pe.next)?;
        pe.barrier_all()?;
        assert_eq!(pe.read(&block)?, [pe.previous as u64]);
        assert_refused(
            pe.alloc_aligned::<u8>(8, 1 << 60),
            &["more than the heaps' own"],
        );
        Ok(())
    });
}

#[test]
fn allocation() {
    Job::on([1, 2, 7]).env(names::HEAP_SIZE, "8MiB").run(|pe| {
        let room = largest_free(pe);
        zeros_are_in_place_before_any_pe_returns(pe)?;
        blocks_are_aligned_apart_and_symmetric(pe)?;
        realloc_keeps_the_contents(pe)?;
        a_full_heap_is_explained_and_free_blocks_join(pe)?;
        empty_blocks_do_not_synchronize(pe)?;
        alloc_and_free_wait_for_every_pe(pe)?;
        drops_need_no_agreement(pe)?;
        a_block_outlives_its_handle_while_a_stream_uses_it(pe)?;
        an_empty_block_on_a_stream_holds_no_other(pe)?;
        a_mismatch_names_both_calls_on_every_pe(pe)?;
        assert_eq!(largest_free(pe), room, "a block has leaked");
        Ok(())
    });
}
