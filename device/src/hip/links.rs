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

/// Refuses a peer whose stores `gpu` might see out of order. `None` is one that is hidden from this
/// process.
pub(super) fn check_store_order(gpu: Gpu, peer: Option<Gpu>) -> Result<()> {
    let link = peer.and_then(|peer| {
        let (mut kind, mut hops) = (0, 0);
        // SAFETY: it writes only to its last two arguments.
        unsafe {
            call!(hipExtGetLinkTypeAndHopCount(
                gpu.0, peer.0, &mut kind, &mut hops
            ))
        }
        .ok()?;
        Some(kind)
    });
    check_link(Processor::of(gpu)?, link)
}

fn check_link(processor: Processor, link: Option<u32>) -> Result<()> {
    if processor.is_cdna2_or_later() || link == Some(XGMI) {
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

    const PCIE: u32 = 2;

    fn is_allowed(name: &str, link: Option<u32>) -> bool {
        check_link(Processor::named(name).unwrap(), link).is_ok()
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
            let allowed = [Some(XGMI), Some(PCIE), None].map(|link| is_allowed(name, link));
            assert_eq!(allowed, [true, false, false], "{name}");
        }
    }

    #[test]
    fn newer_instincts_may_use_any_link() {
        for name in ["gfx90a:sramecc+:xnack-", "gfx942", "gfx950"] {
            assert!(
                is_allowed(name, Some(PCIE)) && is_allowed(name, None),
                "{name}"
            );
        }
    }
}
