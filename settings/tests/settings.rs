//! Values as users type them, and the page that lists the settings.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, time::Duration};

use rocshmem_settings::{SettingError, Settings, names::*};
use rstest::rstest;

fn read(name: &str, value: impl AsRef<OsStr>) -> (Settings, Vec<SettingError>) {
    Settings::read_with(|asked| (asked == name).then_some(&value))
}

#[rstest]
#[case(HEAP_SIZE, "512M", "512 MiB")]
#[case(HEAP_SIZE, "2GiB", "2 GiB")]
#[case(HEAP_SIZE, "1.5g", "1536 MiB")]
#[case(HEAP_SIZE, " 64 kB\r", "64 KiB")]
#[case(HEAP_SIZE, "1000", "1000 B")]
#[case(HEAP_SIZE, "0.001k", "2 B")]
#[case(HEAP_SIZE, "18446744073709551615", "18446744073709551615 B")]
#[case(DEVICE, " CUDA\r\n", "cuda")]
#[case(HEAP_KIND, "Host", "host")]
#[case(ATOMICS, "service", "service")]
#[case(DISABLE_IPC, "Yes", "true")]
#[case(DISABLE_IPC, "0", "false")]
#[case(TIMEOUT, "0.25", "0.25 s")]
#[case(TIMEOUT, " \r", "unset")]
#[case(STALL_REPORT, "5s", "5 s")]
#[case(CPU_WAVE_SIZE, "32", "32")]
#[case(ROOT_ADDR, "[::1]:80", "[::1]:80")]
#[case(BOOTSTRAP_HOSTID, " Rack7 ", "Rack7")]
#[case(IB_PKEY, "0X80Ab", "0x80ab")]
#[case(PE, "0", "0")]
fn accepts(#[case] name: &str, #[case] typed: &str, #[case] shown: &str) {
    let (settings, errors) = read(name, typed);
    assert_eq!((errors, settings.check_values()), (vec![], Ok(())));
    let row = settings.describe().into_iter().find(|row| row.name == name);
    assert_eq!(row.unwrap().value, shown);
}

#[rstest]
#[case(HEAP_SIZE, &["0", "0.0g", "-1", "-1.5g", "G", "1X", "1,5g", "16777216T", "1e30", "inf", "1é", "1kk", "1k5", "1ib"])]
#[case(TIMEOUT, &["0", "-1", "nan", "inf", "5m", "1e99"])]
#[case(DEVICE, &["gpu"])]
#[case(DISABLE_IPC, &["2"])]
#[case(CPU_WAVE_SIZE, &["16"])]
#[case(IB_PKEY, &["12", "0x8000", "0x10001"])]
#[case(IB_SL, &["16"])]
#[case(IB_TIMEOUT, &["0", "32"])]
#[case(IB_RETRY_COUNT, &["8"])]
#[case(GDA_TRAFFIC_CLASS, &["256"])]
#[case(N_PES, &["0", "-2"])]
#[case(ROOT_ADDR, &["node1", ":80", "node1:0", "node1:70000"])]
fn refuses_and_keeps_the_default(#[case] name: &str, #[case] values: &[&str]) {
    for value in values {
        let (settings, errors) = read(name, value);
        assert_eq!(settings, Settings::default(), "{value}");
        let start = format!("{name}={value:?} is not valid: expected ");
        assert!(errors[0].to_string().starts_with(&start), "{}", errors[0]);
    }
}

#[rstest]
#[case("0", Some(0))]
#[case(" 20m\n", Some(20 << 20))]
#[case(".5G", Some(1 << 29))]
#[case("1T", Some(1 << 40))]
#[case("3200kk", Some(3200 << 10))]
#[case("1k 5é", Some(1024))]
#[case("1e3", Some(1000))]
#[case("-1", None)]
#[case("lots", None)]
#[case("1x", None)]
#[case("nan", None)]
#[case("1e30", None)]
#[case("16777216T", None)]
fn openshmem_sizes(#[case] typed: &str, #[case] bytes: Option<u64>) {
    assert_eq!(rocshmem_settings::parse_size(typed), bytes);
}

#[rstest]
#[case(None, |settings: &mut Settings| settings.timeout = Some(Duration::MAX))]
#[case(Some(TIMEOUT), |settings: &mut Settings| settings.timeout = Some(Duration::ZERO))]
#[case(Some(NET_QUEUES), |settings: &mut Settings| settings.net_queues = 0)]
#[case(None, |settings: &mut Settings| settings.heap_size = 0)]
#[case(Some(CPU_WAVE_SIZE), |settings: &mut Settings| settings.cpu_wave_size = 0)]
#[case(Some(MAX_NUM_TEAMS), |settings: &mut Settings| settings.max_num_teams = usize::MAX)]
fn assigned_values_have_the_same_limits(
    #[case] refused: Option<&str>,
    #[case] assign: fn(&mut Settings),
) {
    let mut settings = Settings::default();
    assign(&mut settings);
    assert_eq!(
        settings.check_values().err().map(|error| error.name),
        refused
    );
}

#[test]
fn one_bad_value_does_not_hide_the_others() {
    let (settings, errors) = Settings::read_with(|name| match name {
        DEVICE | TIMEOUT => Some("?"),
        PE => Some("3"),
        _ => None,
    });
    assert_eq!((settings.pe, errors.len()), (Some(3), 2));
    assert_eq!(errors[0].accepted, "one of auto, cuda, hip, cpu");
}

#[rstest]
#[case::valid(b"swordfish")]
#[case::not_utf8(b"swordfish\xff")]
fn the_secret_is_never_shown(#[case] secret: &[u8]) {
    let (settings, errors) = read(JOB_SECRET, OsStr::from_bytes(secret));
    let shown = format!("{settings:?} {:?} {errors:?}", settings.describe());
    assert!(shown.contains("(hidden)") && !shown.contains("swordfish"));
}

#[test]
fn the_docs_list_every_setting() {
    let rows = Settings::default().describe();
    let expected: Vec<_> = rows
        .iter()
        .map(|row| format!("| `{}` | {} | {} |", row.name, row.default, row.help))
        .collect();
    let listed: Vec<_> = include_str!("../../docs/settings.md")
        .lines()
        .filter(|line| line.starts_with("| `ROCSHMEM_"))
        .collect();
    let table = expected.join("\n");
    assert!(listed == expected, "docs/settings.md must list:\n{table}");
}
