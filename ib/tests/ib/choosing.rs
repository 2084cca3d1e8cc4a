//! Which port a PE takes, and how it addresses its peers.

use rdma_mummy_sys::{ibv_mtu, ibv_qp_attr};
use rocshmem_ib::{describe_mlx5, describe_verbs};
use rocshmem_settings::names::*;
use rstest::rstest;

use crate::assert_says;
use crate::double::{lose_lookups, newest_pair, on_double};
use crate::job::{Job, Options, heap, put};

/// Connects PEs with those settings and lets them talk. Returns the last one's own connection.
fn connect(settings: &[&[(&str, &str)]]) -> rocshmem_net::Result<ibv_qp_attr> {
    let options = Vec::from_iter(settings.iter().map(|own| Options::with(own)));
    let mut job = Job::of(&options)?;
    let last = settings.len() - 1;
    job.post(0, last, put(heap(0), 1));
    job.post(last, 0, put(heap(8), 2));
    job.quiet()?;
    assert_eq!((job.load(last, heap(0)), job.load(0, heap(8))), (1, 2));
    Ok(newest_pair())
}

fn refusal(settings: &[&[(&str, &str)]]) -> rocshmem_net::Error {
    connect(settings).err().expect("no connection")
}

#[test]
fn each_rejected_port_has_its_reason() {
    let nics = "unplugged,unmanaged,without_atomics,without_address,iwarp,mlx5_0";
    on_double(nics, || {
        let reasons = [
            "unplugged:1: its link is down",
            "unmanaged:1: it is not active: start a subnet manager",
            "without_atomics: it has no atomics",
            "without_address:1: it has no GID: give its interface an IP address",
            "iwarp: it is neither InfiniBand nor RoCE",
        ];
        let description = describe_verbs(&Default::default()).unwrap();
        assert_says(&description, &reasons);
        assert_says(
            description,
            &["mlx5_0:1 (InfiniBand, LID 10, partition 0x8005, MTU 4096)"],
        );

        let error = refusal(&[&[(HCA_LIST, "^mlx5_0")]]);
        assert_says(&error, &reasons);
        assert_says(error, &["mlx5_0:1: ROCSHMEM_HCA_LIST excludes it"]);
    });
}

#[test]
fn a_host_without_a_nic_says_so() {
    on_double("", || assert_says(refusal(&[&[]]), &["no RDMA device"]));
}

#[rstest]
#[case::infiniband_first(&[], [10, 11])]
#[case::by_name(&[(USE_IB_HCA, "mlx5_1")], [11, 11])]
#[case::by_port(&[(USE_IB_HCA, "mlx5_1:1"), (HCA_LIST, "mlx5_0")], [11, 11])]
#[case::listed(&[(HCA_LIST, "mlx5_roce, mlx5_0")], [10, 10])]
#[case::avoided(&[(HCA_LIST, "^mlx5_0,mlx5_1")], [0, 0])]
fn pes_spread_over_the_allowed_ports(#[case] settings: &[(&str, &str)], #[case] lids: [u16; 2]) {
    on_double("mlx5_roce,mlx5_0,mlx5_1", || {
        // The two InfiniBand ports differ in MTU and in the reads that they allow.
        let last_lid = |n_pes| connect(&vec![settings; n_pes]).unwrap().ah_attr.dlid;
        assert_eq!([last_lid(1), last_lid(2)], lids);
    });
}

#[test]
fn infiniband_goes_by_lid_in_a_partition_of_full_membership() {
    on_double("mlx5_0", || {
        let pair = connect(&[&[]]).unwrap();
        assert_eq!((pair.pkey_index, pair.ah_attr.is_global), (2, 0));
        let pair = connect(&[&[(IB_PKEY, "0x6"), (IB_SL, "3")]]).unwrap();
        assert_eq!((pair.pkey_index, pair.ah_attr.sl), (3, 3));
        let limited = refusal(&[&[(IB_PKEY, "0xffff")]]);
        assert_says(limited, &["not a full member of partition 0xffff"]);
    });
}

#[test]
fn a_virtual_function_is_reached_by_gid_on_infiniband_too() {
    on_double("mlx5_0,mlx5_virtual", || {
        let pair = connect(&[&[(USE_IB_HCA, "mlx5_0")], &[(USE_IB_HCA, "mlx5_virtual")]]);
        assert_eq!(pair.unwrap().ah_attr.is_global, 1);
    });
}

#[test]
fn roce_goes_by_the_routable_gid() {
    on_double("other_roce", || {
        let description = describe_verbs(&Default::default()).unwrap();
        assert_says(description, &["RoCE v2, GID ::ffff:192.0.2.4, MTU 1024"]);
        let pair = connect(&[&[(GDA_TRAFFIC_CLASS, "106")]]).unwrap();
        let route = pair.ah_attr.grh;
        assert_eq!((route.sgid_index, route.traffic_class), (5, 106));
        assert_eq!(pair.path_mtu, ibv_mtu::IBV_MTU_1024);
        let pair = connect(&[&[(IB_GID_INDEX, "7")]]).unwrap();
        assert_eq!(pair.ah_attr.grh.sgid_index, 7);
        assert_says(
            refusal(&[&[(IB_GID_INDEX, "8")]]),
            &["no GID 8", IB_GID_INDEX],
        );
    });
}

#[test]
fn an_address_lookup_that_times_out_is_tried_again() {
    on_double("mlx5_roce", || {
        lose_lookups(3);
        connect(&[&[], &[]]).unwrap();
        lose_lookups(1000);
        assert_says(refusal(&[&[]]), &["no route", "timed out"]);
    });
}

#[test]
fn a_silent_peer_has_half_a_minute_unless_that_is_set() {
    on_double("mlx5_0", || {
        let seconds = |settings| {
            let pair = connect(&[settings]).unwrap();
            (4.096e-6 * f64::from(u32::from(pair.retry_cnt + 1) << pair.timeout)).round()
        };
        assert_eq!(seconds(&[]), 30.0);
        assert_eq!(seconds(&[(IB_TIMEOUT, "18"), (IB_RETRY_COUNT, "1")]), 2.0);
    });
}

#[rstest]
#[case::verbs(rocshmem_ib::open_verbs)]
#[case::mlx5(rocshmem_ib::open_mlx5)]
fn a_probe_names_the_peer_that_does_not_answer(
    #[case] open: fn(&rocshmem_net::Setup) -> rocshmem_net::Result<Box<dyn rocshmem_net::Engine>>,
) {
    on_double("mlx5_0", || {
        let mut job = Job::new(
            3,
            Options {
                open,
                ..Options::default()
            },
        );
        job.pes[0].engine.probe_links().unwrap();
        job.post(0, 1, put(heap(0), 1));
        job.quiet().unwrap();
        assert_eq!(job.load(1, heap(0)), 1);

        job.pes[2].engine.seal();
        assert_says(
            job.pes[1].engine.probe_links().unwrap_err(),
            &["link to PE 2", "retry"],
        );
    });
}

#[test]
fn ports_that_cannot_talk_are_refused_with_the_setting_to_change() {
    on_double("mlx5_0,mlx5_roce", || {
        let roce = (USE_IB_HCA, "mlx5_roce");
        let error = refusal(&[&[], &[roce]]);
        assert_says(error, &["PE 1", "InfiniBand", "RoCE v2", HCA_LIST]);
        for other_gid in ["4", "7"] {
            let error = refusal(&[&[roce], &[roce, (IB_GID_INDEX, other_gid)]]);
            assert_says(error, &["kind of GID", IB_GID_INDEX]);
        }
        let error = refusal(&[&[], &[(IB_PKEY, "0x8006")]]);
        assert_says(error, &["0x8005", "0x8006", IB_PKEY]);
    });
}

#[test]
fn the_direct_engine_passes_over_other_vendors() {
    on_double("other_roce,mlx5_roce", || {
        let description = describe_mlx5(&Default::default()).unwrap();
        assert_says(
            description,
            &["other_roce:1: it is not an mlx5 NIC", "mlx5_roce:1 (RoCE"],
        );
        let open = rocshmem_ib::open_mlx5;
        let _job = Job::new(
            1,
            Options {
                open,
                ..Options::default()
            },
        );
        assert_eq!(newest_pair().path_mtu, ibv_mtu::IBV_MTU_4096);
    });
}

/// This also finds each symbol in the real libmlx5.
#[test]
#[ignore = "needs Soft-RoCE"]
fn real_nic_of_soft_roce_is_for_verbs_only() {
    let settings = Default::default();
    assert_says(
        describe_verbs(&settings).unwrap(),
        &["rxe0:1 (RoCE v2, GID ::ffff:"],
    );
    assert_says(
        describe_mlx5(&settings).unwrap_err(),
        &["rxe0:1: it is not an mlx5 NIC"],
    );
}
