//! The routines for teams and contexts that take or fill structures.

use std::ffi::{c_int, c_long};

use super::job;
use crate::job::{ERROR, Handle, INVALID, SUCCESS, TeamConfig, team_of};

const TEAM_NUM_CONTEXTS: c_long = 1;

/// A new team's configuration, its mask, and where its handle goes.
type NewTeam = (*const TeamConfig, c_long, *mut Handle);

unsafe fn config_of((config, mask, _): NewTeam) -> TeamConfig {
    let config = if mask & TEAM_NUM_CONTEXTS == 0 {
        std::ptr::null()
    } else {
        config
    };
    // SAFETY: a C caller that sets this bit gives a configuration that can be read.
    unsafe { config.as_ref() }.copied().unwrap_or_default()
}

/// Stores a handle, or the invalid one for none, and gives the status that goes with it.
unsafe fn deliver(handle: Option<Handle>, dest: *mut Handle) -> c_int {
    // SAFETY: the C caller gives a `dest` that can be written.
    unsafe { dest.write(handle.unwrap_or(INVALID)) };
    handle.map_or(ERROR, |_| SUCCESS)
}

pub(super) unsafe fn split_strided(parent: Handle, triplet: [c_int; 3], team: NewTeam) -> c_int {
    // SAFETY: the C caller gives a configuration as its mask says, and a place for the handle.
    unsafe {
        deliver(
            job().split_strided(parent, triplet, config_of(team)),
            team.2,
        )
    }
}

pub(super) unsafe fn split_2d(parent: Handle, width: c_int, [row, column]: [NewTeam; 2]) -> c_int {
    // SAFETY: the C caller gives configurations as their masks say, and places for both handles.
    unsafe {
        let teams = job().split_2d(parent, width, [config_of(row), config_of(column)]);
        deliver(teams.map(|teams| teams[0]), row.2);
        deliver(teams.map(|teams| teams[1]), column.2)
    }
}

pub(super) unsafe fn get_config(team: Handle, mask: c_long, dest: *mut TeamConfig) -> c_int {
    let Some((_, config)) = job().entry(team) else {
        return ERROR;
    };
    if mask & TEAM_NUM_CONTEXTS != 0 {
        // SAFETY: the C caller gives a `dest` that can be written.
        unsafe { dest.write(config) };
    }
    SUCCESS
}

/// Every context is safe for all threads, so the options change nothing.
pub(super) unsafe fn create_context(team: Handle, _options: c_long, dest: *mut Handle) -> c_int {
    let context = job().create_context(team);
    // SAFETY: the C caller gives a `dest` that can be written.
    unsafe { deliver((context != INVALID).then_some(context), dest) }
}

pub(super) unsafe fn team_of_context(context: Handle, dest: *mut Handle) -> c_int {
    // SAFETY: the C caller gives a `dest` that can be written.
    unsafe { deliver(job().entry(context).map(|_| team_of(context)), dest) }
}

pub(super) fn check_context(context: Handle) {
    job().entry(context);
}
