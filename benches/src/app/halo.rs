//! An unstructured halo in which every PE is every other's neighbour. `peers/halo-mpi.cu` has the
//! same lists.

use anyhow::{Result, ensure};
use rocshmem::World;
use rocshmem::blocks::{Arena, Buffer, Halo, Neighbour, Space};

use crate::cases::Case;

/// A field has this many elements of its own for each that goes to a neighbour.
const SPARSITY: usize = 64;

/// The time of a run, in which the host queues each exchange.
pub(crate) fn seconds(world: &World, case: &Case) -> Result<f64> {
    let (me, n_pes, count) = (world.my_pe(), world.n_pes(), case.bytes as usize / 8);
    let own = SPARSITY * count;
    let sent = move |to: usize| (0..count).map(move |i| (to * count + i) * 40503 % own);
    let value = move |pe: usize, index: usize| (pe * own + index + 1) as f64;
    let neighbours = Vec::from_iter((0..n_pes).filter(|&pe| pe != me).map(|pe| Neighbour {
        pe,
        send: sent(pe).map(|index| index as u32).collect(),
        receive: (0..count).map(|i| (own + pe * count + i) as u32).collect(),
    }));
    let field = Buffer::new(world, Space::Device, own + n_pes * count)?;
    field.write(0, &Vec::from_iter((0..own).map(|index| value(me, index))))?;
    let arena = Arena::new(world, 8 * n_pes * case.bytes as usize)?;
    let mut halo = Halo::new(&arena, field.len(), &neighbours)?;
    let stream = world.stream()?;

    let clear = || Ok(field.write(own, &vec![0.0; n_pes * count])?);
    let seconds = super::median(world, clear, || {
        for _ in 0..case.iterations {
            halo.exchange(&stream, &field)?;
        }
        Ok(stream.synchronize()?)
    })?;
    for Neighbour { pe, .. } in neighbours {
        let ghosts = field.read(own + pe * count..own + (pe + 1) * count)?;
        let expected = sent(me).map(|index| value(pe, index));
        ensure!(
            ghosts.into_iter().eq(expected),
            "halo: wrong data on PE {me}"
        );
    }
    Ok(seconds)
}
