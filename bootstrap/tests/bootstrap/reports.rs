//! Where reports go. A logger is global, so each case has a process of its own.

use log::{LevelFilter, Log, Metadata, Record};
use rocshmem_bootstrap::output::{inform, report};
use rstest::rstest;

use crate::support::*;

const BOTH_LOGGED: &str = "WARN rocshmem slow\nINFO rocshmem fine\n";

/// Prints the records that `T` lets through.
struct Logger<T>(T);

impl<T: Fn(&Metadata) -> bool + Send + Sync> Log for Logger<T> {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.0(metadata)
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            eprintln!("{} {} {}", record.level(), record.target(), record.args());
        }
    }

    fn flush(&self) {}
}

fn install(filter: impl Fn(&Metadata) -> bool + Send + Sync + 'static) {
    log::set_logger(Box::leak(Box::new(Logger(filter)))).unwrap();
}

/// The standard error of a process that runs `program`.
fn printed(program: impl FnOnce()) -> String {
    as_pe(program);
    Process::start(&mut this_test()).finish()
}

fn say_both(level: LevelFilter) {
    log::set_max_level(level);
    report("slow");
    inform("fine");
}

#[rstest]
fn with_no_logger_lines_go_to_standard_error(
    #[values(LevelFilter::Off, LevelFilter::Trace)] level: LevelFilter,
) {
    let printed = printed(|| say_both(level));
    assert_eq!(printed, "rocshmem: slow\nrocshmem: fine\n");
}

#[rstest]
#[case(LevelFilter::Info, BOTH_LOGGED)]
#[case(LevelFilter::Warn, "WARN rocshmem slow\n")]
#[case(LevelFilter::Off, "")]
fn a_logger_gets_what_the_level_allows(#[case] level: LevelFilter, #[case] expected: &str) {
    let printed = printed(|| {
        install(|_| true);
        say_both(level);
    });
    assert_eq!(printed, expected);
}

#[test]
fn a_logger_may_filter_the_library_out() {
    let printed = printed(|| {
        let wanted = "program";
        install(move |metadata| metadata.target() == wanted);
        say_both(LevelFilter::Trace);
    });
    assert_eq!(printed, "");
}

#[test]
fn a_program_may_set_its_logger_after_a_report() {
    let printed = printed(|| {
        report("early");
        install(|_| true);
        say_both(LevelFilter::Info);
    });
    assert_eq!(printed, format!("rocshmem: early\n{BOTH_LOGGED}"));
}
