//! The pool of slots that hold teams' sync memory.

use rocshmem::{Cmp, Context, Result, Team};

use super::{COUNTS, STAGE_BYTES, in_threads};
use crate::collectives::cases::{Case, Kind};
use crate::collectives::stage::{Stage, callers, mixed_scopes};
use crate::harness::{Caller, Checked, Pe, assert_refused, kernels_overlap};

/// One, two or three teams that together have every member, in an order that depends on `turn`.
fn some_team(parent: &Context, turn: usize) -> Result<Team> {
    let place = (parent.my_pe() + turn) % parent.n_pes();
    let team = parent.split_by_colour(Some((place % (1 + turn % 3)) as u64), place as i64)?;
    Ok(team.expect("every member has a colour"))
}

/// A round of packets and a pair of barriers, to which a member comes late.
fn exercise(stage: &Stage, team: &Context, caller: Caller, turn: usize) -> Checked {
    let cases = COUNTS.map(|count| Case {
        late_member: Some((turn + count) % team.n_pes()),
        ..Case::new(Kind::Reduce, count)
    });
    stage.check::<u16>(team, caller, turn, &cases)
}

pub fn the_pool_runs_dry_and_fills_again(pe: &Pe, stage: &Stage) -> Checked {
    let most = pe.settings().max_num_teams;
    let expect_no_slot = || {
        let cause = format!("raise ROCSHMEM_MAX_NUM_TEAMS from {most}");
        assert_refused(pe.split_strided(0, 1, pe.n), &[&cause]);
    };
    let teams = (0..most).map(|turn| some_team(pe, turn));
    let mut teams = teams.collect::<Result<Vec<_>>>()?;
    expect_no_slot();
    // A PE that is left out fails too.
    assert_refused(pe.split_strided(0, 1, 1), &["no slot is free"]);

    // The teams overlap, so their counts would drift apart in any word that two shared.
    for pass in 0..3 {
        for (turn, team) in teams.iter().enumerate() {
            let caller = [mixed_scopes(team), Caller::Stream, Caller::Host][(pass + turn / 8) % 3];
            exercise(stage, team, caller, pass * most + turn)?;
        }
    }

    // Each team inherits the last one's slot, whose words and packets must not confuse it.
    for turn in 0..4 {
        let last = teams.pop().expect("a team");
        if turn % 2 == 0 {
            last.destroy()?;
        } else {
            drop(last);
        }
        let team = some_team(pe, turn)?;
        for &caller in &callers(&team)[3..] {
            exercise(stage, &team, caller, turn)?;
        }
        teams.push(team);
    }

    assert_refused(pe.split_2d(1), &["no slot is free"]);
    let context = teams.pop().expect("a team").create_context()?;
    expect_no_slot();
    exercise(stage, &context, Caller::Host, 0)?;
    let straggler = (pe.me == pe.n - 1).then_some(context);
    expect_no_slot();
    drop(straggler);
    // The row takes the one slot, and must give it back.
    assert_refused(pe.split_2d(1), &["no slot is free"]);

    if kernels_overlap() {
        a_stream_keeps_a_dropped_teams_slot(pe, stage)?;
    }
    exercise(stage, &*some_team(pe, 1)?, Caller::Stream, 0)
}

/// One slot is free.
fn a_stream_keeps_a_dropped_teams_slot(pe: &Pe, stage: &Stage) -> Checked {
    let (gate, team) = (pe.alloc_zeroed::<u64>(1)?, some_team(pe, 0)?);
    stage.stream.wait_until(&gate, Cmp::Eq, 1)?;
    stage.stream.barrier(&team)?;
    drop(team);
    assert_refused(some_team(pe, 0), &["no slot is free"]);
    pe.p(&gate, 1, pe.me)?;
    Ok(stage.stream.synchronize()?)
}

/// Their splits race for the same slots.
pub fn threads_split_and_use_teams_at_once(pe: &Pe) -> Checked {
    let mut inputs = Vec::new();
    for thread in 0..3 {
        // These turns give teams of all PEs.
        inputs.push((
            thread,
            some_team(pe, 3 * thread)?,
            Stage::new(pe, STAGE_BYTES / 8)?,
        ));
    }
    in_threads(inputs, |(thread, parent, stage)| {
        for round in 0..pe.rounds(6, 12) {
            let turn = 3 * round + thread + round;
            let team = some_team(&parent, turn)?;
            let caller = if thread == 0 {
                mixed_scopes(&team)
            } else {
                Caller::Host
            };
            exercise(&stage, &team, caller, turn)?;
            exercise(&stage, &parent, Caller::Host, turn + 1)?;
            if round % 2 == 0 {
                team.destroy()?;
            }
        }
        Ok(())
    })
}
