//! Which GPU each PE of a machine takes. Every PE works this out alike, for all of them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::Backend;

/// What a program has done about its GPU before init.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Preference {
    None,
    /// It has made that ordinal current.
    Current(usize),
    /// It has given init that ordinal.
    Named(usize),
}

/// The GPUs, as one PE sees them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Visibility {
    /// By ordinal. Never empty.
    pub ids: Vec<String>,
    pub preference: Preference,
}

/// Each PE's ordinal. One without a preference takes the GPU with the fewest PEs among those that
/// it sees, which is its rank modulo their number if all PEs see the same.
pub(super) fn place(backend: Backend, pes: &[Visibility]) -> Vec<usize> {
    // HIP cannot tell a `hipSetDevice(0)` from no call. But if a neighbour has chosen another of
    // the same GPUs in that way, the program evidently makes the call.
    let has_set_device = |pe: &Visibility| {
        let is_evidence = |other: &Visibility| {
            matches!(other.preference, Preference::Current(1..)) && other.ids == pe.ids
        };
        backend == Backend::Hip && pes.iter().any(is_evidence)
    };
    let preferred = |pe: &Visibility| match pe.preference {
        Preference::Current(ordinal) | Preference::Named(ordinal) => Some(ordinal),
        Preference::None => has_set_device(pe).then_some(0),
    };
    let preferred = Vec::from_iter(pes.iter().map(preferred));

    // Those with the least freedom go first.
    let mut order = Vec::from_iter(0..pes.len());
    order.sort_by_key(|&pe| preferred[pe].map_or(pes[pe].ids.len(), |_| 0));
    let (mut ordinals, mut users) = (vec![0; pes.len()], HashMap::<&str, usize>::new());
    for pe in order {
        let ids = &pes[pe].ids;
        let least_used = || (0..ids.len()).min_by_key(|&ordinal| users.get(&*ids[ordinal]));
        ordinals[pe] = preferred[pe].or_else(least_used).unwrap_or(0);
        // An ordinal that is out of range fails when its PE opens it.
        if let Some(id) = ids.get(ordinals[pe]) {
            *users.entry(id).or_default() += 1;
        }
    }
    ordinals
}

#[cfg(test)]
mod tests {
    use super::Preference::{Current, Named};
    use super::*;

    /// Each PE sees the GPUs that are named by its letters. Gives the letter that each takes.
    fn taken(backend: Backend, pes: &[(&str, Preference)]) -> String {
        let views = Vec::from_iter(pes.iter().map(|&(letters, preference)| Visibility {
            ids: letters.chars().map(String::from).collect(),
            preference,
        }));
        let ordinals = place(backend, &views);
        let ids = views
            .iter()
            .zip(ordinals)
            .map(|(view, ordinal)| &*view.ids[ordinal]);
        ids.collect()
    }

    fn taken_freely(pes: &[&str]) -> String {
        let pes = Vec::from_iter(pes.iter().map(|&letters| (letters, Preference::None)));
        taken(Backend::Cuda, &pes)
    }

    #[test]
    fn pes_that_see_all_gpus_go_round_them() {
        assert_eq!(taken_freely(&["abcdefgh"; 8]), "abcdefgh");
        assert_eq!(taken_freely(&["abc"; 7]), "abcabca");
    }

    /// As under `--gpu-bind=closest`, with tasks dealt to two sockets in turn.
    #[test]
    fn pes_count_among_those_that_see_the_same_gpus() {
        assert_eq!(taken_freely(&["abcd", "efgh"].repeat(4)), "aebfcgdh");
    }

    #[test]
    fn a_cgroup_or_a_mig_instance_leaves_no_choice() {
        assert_eq!(taken_freely(&["c", "a", "a", "b"]), "caab");
    }

    #[test]
    fn a_free_pe_avoids_the_gpus_that_others_need() {
        assert_eq!(taken_freely(&["ab", "a"]), "ba");
        assert_eq!(taken_freely(&["ab", "ba"]), "ab");
        let pes = [
            ("abc", Preference::None),
            ("abc", Named(0)),
            ("abc", Current(1)),
        ];
        assert_eq!(taken(Backend::Cuda, &pes), "cab");
    }

    #[test]
    fn hip_device_0_is_a_choice_beside_another() {
        let beside = |other| {
            let pes = [Preference::None, Preference::None, other];
            taken(Backend::Hip, &pes.map(|preference| ("abcd", preference)))
        };
        assert_eq!(beside(Current(1)), "aab");
        assert_eq!(beside(Named(1)), "acb");
    }
}
