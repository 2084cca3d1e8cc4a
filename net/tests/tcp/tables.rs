//! What the kernels' tables show of registered buffers.

use rocshmem_abi::*;
use rocshmem_net::{OnHost, TableView};

use crate::support::*;

const FIRST: usize = FIRST_BUFFER_REGION as usize;

fn add_table(pe: &Pe, is_host: bool) -> u64 {
    let (network, queues) = Default::default();
    let view = TableView {
        network,
        queues,
        heap: 0,
        bounce: 0,
        is_host,
        flushes_buffers: true,
    };
    pe.proxy
        .change_regions(|it| it.add_table(Box::new(OnHost), view))
        .unwrap()
        .network
}

fn read(table: u64) -> (Network, Vec<LocalRegion>) {
    let table = table as *const Network;
    // SAFETY: the table lives as long as its PE, and its regions follow its first struct.
    unsafe {
        let count = (*table).region_count as usize;
        (
            *table,
            std::slice::from_raw_parts(table.add(1).cast(), count).into(),
        )
    }
}

fn register(pe: &Pe, host_address: Option<u64>, kernel_address: u64) {
    pe.proxy
        // SAFETY: no transfer names the buffer.
        .change_regions(|it| unsafe { it.register_buffer(host_address, kernel_address, 8) })
        .unwrap();
}

#[test]
fn each_side_sees_its_own_address_and_the_host_no_device_buffer() {
    let [pe, _] = &job();
    let tables = [false, true].map(|is_host| add_table(pe, is_host));
    register(pe, Some(0x100), 0x200);
    assert_eq!(
        tables.map(|table| read(table).1[FIRST].address),
        [0x200, 0x100]
    );
    assert_eq!(tables.map(|table| read(table).0.host_flushes), [0, 0]);
    register(pe, None, 0x300);
    assert_eq!(
        tables.map(|table| read(table).1[FIRST + 1].version != 0),
        [true, false]
    );
    assert_eq!(tables.map(|table| read(table).0.host_flushes), [1, 0]);
}

#[test]
fn a_buffer_keeps_its_region_and_a_reused_region_has_a_new_version() {
    let [pe, _] = &job();
    let table = add_table(pe, false);
    let unregister = |address| {
        pe.proxy
            .change_regions(|it| it.unregister_buffer(address))
            .unwrap()
    };
    register(pe, None, 0x100);
    register(pe, None, 0x200);
    let before = read(table).1;
    unregister(0x100);
    assert_eq!(read(table).1[FIRST].version, 0);
    register(pe, None, 0x100);
    let after = read(table).1;
    assert!(![0, before[FIRST].version].contains(&after[FIRST].version));
    assert_eq!(after[FIRST + 1], before[FIRST + 1]);
    unregister(0x200);
    assert_eq!(read(table).1.len(), FIRST + 1, "a search ends sooner");
}
