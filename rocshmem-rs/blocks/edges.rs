//! Who sends how much to whom. PEs compare this before an exchange or a halo exists.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// One PE's ends of its edges, by peer. An empty edge is left out.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ends {
    pub sends: BTreeMap<usize, End>,
    pub receives: BTreeMap<usize, End>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct End {
    pub count: usize,
    /// Where in its arena the PE keeps what the other end writes to.
    pub offset: usize,
}

/// Checks that both ends of every edge have the same count. All PEs get the same answer.
pub(super) fn check_counts(ends: &[Ends]) -> Result<()> {
    let count = |ends: &BTreeMap<usize, End>, pe| ends.get(&pe).map_or(0, |end| end.count);
    for (pe, own) in ends.iter().enumerate() {
        let outgoing = own.sends.keys().map(|&peer| (pe, peer));
        for (from, to) in outgoing.chain(own.receives.keys().map(|&peer| (peer, pe))) {
            let (sent, expected) = (
                count(&ends[from].sends, to),
                count(&ends[to].receives, from),
            );
            if sent != expected {
                return Err(Error::Invalid(format!(
                    "the counts disagree: PE {from} sends {sent} elements to PE {to}, which expects {expected}"
                )));
            }
        }
    }
    Ok(())
}
