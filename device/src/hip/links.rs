//! Which GPUs may map each other's heaps.
//!
//! A peer's stores that come over PCIe pass through the host data path (HDP), whose cache can show
//! kernels a flag before its data. The sender would have to flush that cache in every release, so
//! such GPUs talk through the network, whose copies are complete before the flags that follow them.

use super::processor::Processor;
use super::runtime::{Gpu, call};
use crate::{Error, Result};

/// `HSA_AMD_LINK_INFO_TYPE_XGMI`.
const XGMI: u32 = 4;

pub(super) fn is_xgmi(gpu: Gpu, peer: Gpu) -> bool {
    let (mut kind, mut hops) = (0, 0);
    // SAFETY: it writes only to its last two arguments.
    let asked = unsafe {
        call!(hipExtGetLinkTypeAndHopCount(
            gpu.0, peer.0, &mut kind, &mut hops
        ))
    };
    asked.is_ok() && kind == XGMI
}

/// Refuses a peer whose stores `gpu` might see out of order.
pub(super) fn check_store_order(gpu: Gpu, is_xgmi: bool) -> Result<()> {
    check_link(Processor::of(gpu)?, is_xgmi)
}

fn check_link(processor: Processor, is_xgmi: bool) -> Result<()> {
    if processor.is_cdna2_or_later() || is_xgmi {
        return Ok(());
    }
    Err(Error(format!(
        "gfx{:x} sees a peer's stores in order only over xGMI, and no such link was found",
        processor.0
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_allowed(name: &str, is_xgmi: bool) -> bool {
        check_link(Processor::named(name).unwrap(), is_xgmi).is_ok()
    }

    #[test]
    fn radeons_and_older_instincts_need_xgmi() {
        for name in [
            "gfx906",
            "gfx908:sramecc+:xnack-",
            "gfx90c",
            "gfx1030",
            "gfx1100",
            "gfx1201",
        ] {
            let allowed = [true, false].map(|is_xgmi| is_allowed(name, is_xgmi));
            assert_eq!(allowed, [true, false], "{name}");
        }
    }

    #[test]
    fn newer_instincts_may_use_any_link() {
        for name in ["gfx90a:sramecc+:xnack-", "gfx942", "gfx950"] {
            assert!(is_allowed(name, false), "{name}");
        }
    }
}
