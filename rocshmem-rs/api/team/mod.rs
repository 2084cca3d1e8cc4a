//! Teams: ordered sets of PEs, with their own numbering and collectives.

mod operations;
mod split;

use std::ops::Deref;

use crate::{Context, DefaultIpc, DefaultNetwork, IpcPolicy, NetworkPolicy, Result};

/// A team that this PE belongs to. It dereferences to the team's default [`Context`], which has
/// its numbering, its collectives and its splits. A kernel receives it as a `rocshmem::Team<>`.
///
/// Dropping it waits for nobody. A later split reuses its slot, once its contexts are gone and no
/// stream uses it.
pub struct Team<I = DefaultIpc, N = DefaultNetwork>(pub(crate) Context<I, N>);

impl<I: IpcPolicy, N: NetworkPolicy> Team<I, N> {
    /// Waits for the streams that use the team and for its members, and frees its slot. Collective.
    /// From then on its calls and its contexts' return [`Error::InvalidTeam`](crate::Error::InvalidTeam).
    ///
    /// # Errors
    /// It has been destroyed already, or is the shared or the invalid team.
    pub fn destroy(&self) -> Result<()> {
        self.quiet()?;
        let (runtime, team) = (&self.runtime, &*self.team);
        runtime.teams.destroy(team, |idle| {
            let idle = idle.and_then(|()| runtime.checks.deliver_everything());
            self.gather_in_team("destroy a team", idle).map(drop)
        })
    }
}

impl<I, N> Deref for Team<I, N> {
    type Target = Context<I, N>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<I: IpcPolicy, N: NetworkPolicy> std::fmt::Debug for Team<I, N> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "Team({:?})",
            Vec::from_iter(self.team.members().iter())
        )
    }
}
