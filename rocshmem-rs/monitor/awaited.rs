//! Puts a wait into words, which follow "waiting for".

use std::fmt::Debug;

use rocshmem_abi::{Cmp, Operation, Report};
use rocshmem_bootstrap::name_pes;

use super::report::{Reporter, collective, operation_of};
use super::turns::Turns;

pub(super) fn is_collective(report: &Report) -> bool {
    Operation::from_code(report.operation).is_some_and(Operation::is_collective)
}

fn on(team: Option<&Turns>) -> String {
    team.map_or(String::new(), |team| format!(" on {}", team.name()))
}

impl Reporter {
    /// `missing` are the members that a collective lacks, if the hub has said so.
    pub fn awaited(
        &self,
        report: &Report,
        team: Option<&Turns>,
        missing: Option<Vec<usize>>,
    ) -> String {
        let Report {
            pe,
            address,
            expected,
            observed,
            ..
        } = *report;
        let operation = Operation::from_code(report.operation).unwrap_or(Operation::Wait);
        let (caller, place) = (self.caller(), self.place(address));
        let on_team = on(team);
        if is_collective(report) {
            let action = match operation {
                Operation::Barrier => "enter a barrier".into(),
                // A thread may give up before its group has announced the call.
                _ if operation_of(expected) != Some(operation) => {
                    format!("take part in the {operation:?}").to_lowercase()
                }
                _ => format!("take part in {}", collective(expected)),
            };
            let counters = format!("{caller} call, counted at {place}");
            return match missing.filter(|missing| !missing.is_empty()).zip(team) {
                Some((missing, team)) => {
                    let (pes, all) = (name_pes(&missing), team.members.len());
                    let arrived = all - missing.len();
                    format!(
                        "{pes} to {action}{on_team} ({counters}; {arrived} of {all} PEs have arrived)"
                    )
                }
                None => format!("PE {pe} to {action}{on_team} ({counters})"),
            };
        }
        match operation {
            Operation::Network => awaited_network(Some(pe as usize)),
            Operation::Atomic => format!("the service thread of PE {pe} to do an atomic"),
            Operation::Fence => "strict mode to deliver what it holds".into(),
            Operation::Lock => {
                format!("the lock at {place}, with ticket {expected}; ticket {observed} holds it")
            }
            Operation::Message => {
                format!("message {expected} at {place}, which holds message {observed}")
            }
            _ => {
                let cmp = Cmp::from_code(report.comparison).unwrap_or(Cmp::Eq);
                let (observed, expected) = (observed as i64, expected as i64);
                awaited_word(caller, team, &place, address, (&observed, cmp, &expected))
            }
        }
    }
}

/// A condition on a word that does not hold yet: `observed cmp expected`.
pub(super) fn awaited_word(
    caller: &str,
    team: Option<&Turns>,
    place: &str,
    address: u64,
    (observed, cmp, expected): (&dyn Debug, Cmp, &dyn Debug),
) -> String {
    let on_team = on(team);
    let relation = match cmp {
        Cmp::Eq => "equal",
        Cmp::Ne => "differ from",
        Cmp::Gt => "exceed",
        Cmp::Ge => "be at least",
        Cmp::Lt => "be below",
        Cmp::Le => "be at most",
    };
    format!(
        "the word at {place}, which is {observed:?}, to {relation} {expected:?} ({caller} wait{on_team}, at address {address:#x})"
    )
}

pub(crate) fn awaited_network(pe: Option<usize>) -> String {
    let peer = pe.map_or("its peers".into(), |pe| format!("PE {pe}"));
    format!("the network to complete requests to {peer}")
}
