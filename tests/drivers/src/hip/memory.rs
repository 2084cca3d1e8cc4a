//! Allocations and their IPC handles. A handle names its owner's process and a descriptor there.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use rustix::param::page_size;

use crate::machine::has;
use crate::memory::{Backing, Mapping};
use crate::state::{INVALID_VALUE, Refusal, alive, fail_if, require};

const LAZY_PEER_ACCESS: u32 = 1;

#[repr(C)]
struct IpcHandle([u8; 64]);

entry_points! {
    fn hipExtMallocWithFlags(state, address: &mut u64, bytes: usize, flags: u32) {
        require(flags <= 3 && bytes > 0, "the flags are known, and the size is not 0")?;
        let gpu = state.hip.use_current()?;
        let backing = state.memory.create(gpu, bytes.next_multiple_of(page_size()), true, true)?;
        *address = state.memory.place(Mapping { backing, access: vec![gpu], context: None })?;
    }

    fn hipFree(state, address: u64) {
        require(!state.hip.opened.contains(&address), "the allocation is this process's")?;
        state.hip.exported.remove(&address);
        state.memory.remove(address)?;
    }

    fn hipIpcGetMemHandle(state, handle: &mut IpcHandle, address: u64) {
        let backing = &alive(state.memory.mappings.get(&address))?.backing;
        require(backing.is_shareable, "the allocation is this process's")?;
        // SAFETY: an exported descriptor is new, and its receiver's.
        let export = || unsafe { OwnedFd::from_raw_fd(backing.export()) };
        let fd = state.hip.exported.entry(address).or_insert_with(export).as_raw_fd();
        let path = format!("/proc/{}/fd/{fd}", std::process::id());
        handle.0.copy_from_slice(format!("{path:64}").as_bytes());
    }

    fn hipIpcOpenMemHandle(state, address: &mut u64, handle: IpcHandle, flags: u32) {
        require(flags == LAZY_PEER_ACCESS, "the flag is hipIpcMemLazyEnablePeerAccess")?;
        let path = String::from_utf8_lossy(&handle.0);
        let is_own = path.starts_with(&format!("/proc/{}/", std::process::id()));
        require(!is_own, "the handle is another process's")?;
        fail_if(has("own_pids"), INVALID_VALUE)?;
        let file = File::options().read(true).write(true).open(path.trim());
        let file = file.or(Err(Refusal::Misuse("the owner has not freed the allocation")))?;
        let (backing, gpu) = (Backing::import(file.as_raw_fd())?, state.hip.use_current()?);
        fail_if(backing.gpu.is_denied() || !gpu.reaches(backing.gpu), INVALID_VALUE)?;
        *address = state.memory.place(Mapping { backing, access: vec![gpu], context: None })?;
        state.hip.opened.insert(*address);
    }

    fn hipIpcCloseMemHandle(state, address: u64) {
        require(state.hip.opened.remove(&address), "hipIpcOpenMemHandle gave the address")?;
        state.memory.remove(address)?;
    }
}
