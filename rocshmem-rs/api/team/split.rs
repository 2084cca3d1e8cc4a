//! Making teams. It goes over the bootstrap, so it never needs a free GPU.

use std::sync::Arc;

use rocshmem_teams::{Members, common_slot};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Team;
use crate::teams::TeamState;
use crate::{BadSplit, Context, Error, IpcPolicy, NetworkPolicy, Result};

/// The members of this PE's new team, if it is in one.
type Split = std::result::Result<Option<Members>, BadSplit>;

/// A split is collective over this context's team, the parent, and numbers are the parent's. If it
/// fails, it does on every member, and the job can go on.
///
/// # Errors
/// [`Error::BadSplit`], [`Error::Mismatch`], [`Error::NoTeamSlot`] or [`Error::InvalidTeam`].
impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// The team of `size` members from `start`, `stride` apart, or `None` on the other members. A
    /// negative stride reverses the order, and 0 needs a size of 1.
    pub fn split_strided(
        &self,
        start: usize,
        stride: isize,
        size: usize,
    ) -> Result<Option<Team<I, N>>> {
        let _call = self.team.begin_host_call()?;
        let call = format!("split_strided(start {start}, stride {stride}, size {size})");
        let members = self.team.members().split_strided(start, stride, size);
        let is_own = |members: &Members| members.member(self.runtime.memory.my_pe()).is_some();
        self.create(&call, members.map(|members| Some(members).filter(is_own)))
    }

    /// This PE's row and column, when the members are laid out in rows of `width`. The last row may
    /// be short, and a width beyond the parent's size counts as that size.
    pub fn split_2d(&self, width: usize) -> Result<(Team<I, N>, Team<I, N>)> {
        let _call = self.team.begin_host_call()?;
        let call = format!("split_2d(width {width})");
        let lines = self.team.members().split_2d(width, self.my_pe());
        let row = self.create(&call, lines.clone().map(|(row, _)| Some(row)))?;
        let column = self.create(&call, Ok(Some(lines?.1)))?;
        Ok(row.zip(column).expect("every member has both"))
    }

    /// The team of the members that give the same colour, ordered by key and then as in the parent.
    /// A member without a colour gets `None`.
    pub fn split_by_colour(&self, colour: Option<u64>, key: i64) -> Result<Option<Team<I, N>>> {
        const CALL: &str = "split_by_colour";
        let _call = self.team.begin_host_call()?;
        let choices = self.gather_in_team(CALL, Ok((colour, key)))?;
        let own = colour.map(|colour| self.team.members().split_by_colour(colour, &choices));
        self.create(CALL, Ok(own))
    }

    /// Every member's `part`.
    pub(super) fn gather_in_team<T: Serialize + DeserializeOwned>(
        &self,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        (self.runtime.consensus).gather_in(self.team.turns(), call, part)
    }

    /// Makes the team `own`, while other members make theirs, which share no PE with it.
    fn create(&self, call: &str, own: Split) -> Result<Option<Team<I, N>>> {
        let (runtime, parent) = (&self.runtime, &*self.team);
        let own = match own {
            Ok(own) => own,
            Err(error) => {
                return self
                    .gather_in_team::<()>(call, Err(error.into()))
                    .map(|_| None);
            }
        };
        // Another thread's split may take the chosen slot first. The parent's slot makes the two
        // choose differently next time.
        for turn in (0..).step_by(parent.turns().slot + 1) {
            let free = self.gather_in_team(call, Ok(runtime.teams.free_slots()))?;
            let attempt = |members: &Members| -> Result<Option<Arc<TeamState>>> {
                let of_member =
                    |pe| &free[parent.members().member(pe).expect("a member of the parent")];
                let most = runtime.settings.max_num_teams;
                let slot = common_slot(members.iter().map(of_member), turn)
                    .ok_or(Error::NoTeamSlot { most })?;
                runtime.teams.create(members.clone(), slot)
            };
            let mut team = None;
            let is_ready = own.as_ref().map_or(Ok(true), |members| {
                team = attempt(members)?;
                Ok(team.is_some())
            });
            if !self.gather_in_team(call, is_ready)?.contains(&false) {
                return Ok(team.map(|team| Team(Context::new(runtime, team, 0))));
            }
        }
        unreachable!("the turns never end")
    }
}
