//! A run's figures as Markdown.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use rocshmem_bench_report::{Measurement, size_text};

use super::run::HOST_GROUP;

/// The README's cases, and what it calls them.
const HEADLINES: [(&str, &str); 10] = [
    ("put_signal_rtt", "in a kernel: put with signal, round trip"),
    ("cpp_signal_rtt", "the same, through NVSHMEM's interface"),
    ("put_block_256", "in a kernel: one block of 256 puts 64 MiB"),
    ("barrier", "in a kernel: barrier of 8 PEs"),
    (
        "reduce_4B",
        "in a kernel: sum of one float over 8 PEs, with a constant count",
    ),
    ("stream_sum_16KiB", "in a graph: 16 KiB sum over 4 PEs"),
    ("stream_sum_1MiB", "the same, 1 MiB"),
    ("stream_sum_64MiB", "the same, 64 MiB"),
    ("stream_plain_sum_64MiB", "the same, of ordinary memory"),
    ("python_sum_16KiB", "eager, from Python: 16 KiB sum"),
];

pub fn hardware(results: &[Measurement]) -> String {
    let distinct = |pick: &dyn Fn(&Measurement) -> Option<String>| {
        let values = BTreeSet::from_iter(results.iter().filter_map(pick));
        escape(&Vec::from_iter(values).join(", "))
    };
    let gpu = distinct(&|result| (result.gpus > 0).then(|| result.device.clone()));
    let cpu = distinct(&|result| (result.group == HOST_GROUP).then(|| result.device.clone()));
    let libraries = distinct(&|result| {
        // What follows a comma is the call, not the library.
        let name = result.baseline_name.as_ref()?.split(',').next()?;
        let version = result.baseline_version.as_ref()?;
        let is_ours = results.iter().any(|other| other.case == name);
        (!is_ours && !version.is_empty()).then(|| format!("{name} {version}"))
    });
    table(
        &["GPU", "Processor", "Baselines"],
        [vec![gpu, cpu, libraries]],
    )
}

pub fn headline(results: &[Measurement]) -> Result<String> {
    let row = |&(case, label): &(&str, &str)| {
        let result = results
            .iter()
            .find(|result| result.case == case && result.baseline.is_some())
            .with_context(|| format!("the run has no `{case}` with a baseline"))?;
        Ok([vec![label.into()], figures(result, true)].concat())
    };
    let rows: Vec<_> = HEADLINES.iter().map(row).collect::<Result<_>>()?;
    Ok(table(&["", "Ours", "Peer", "Speed-up"], rows))
}

fn cases_of<'a>(results: &'a [Measurement], group: &str) -> Result<Vec<&'a Measurement>> {
    let cases = Vec::from_iter(results.iter().filter(|result| result.group == group));
    ensure!(!cases.is_empty(), "the run has no case of group `{group}`");
    Ok(cases)
}

/// A row for each case of a group without baselines, and a column for each size.
pub fn matrix(results: &[Measurement], group: &str) -> Result<String> {
    let cases = cases_of(results, group)?;
    let sweeps = Vec::from_iter(cases.chunk_by(|a, b| a.case == b.case));
    let sizes = Vec::from_iter(sweeps[0].iter().map(|size| size_text(size.bytes)));
    let heads = Vec::from_iter([""].into_iter().chain(sizes.iter().map(String::as_str)));
    let rows = sweeps.iter().map(|sweep| {
        let figures = sweep.iter().map(|size| number(size.ours));
        Vec::from_iter([escape(&sweep[0].what)].into_iter().chain(figures))
    });
    Ok(table(&heads, rows))
}

pub fn group(results: &[Measurement], group: &str) -> Result<String> {
    let cases = cases_of(results, group)?;
    let names = || {
        cases
            .iter()
            .filter_map(|case| case.baseline_name.as_deref())
    };
    // A baseline that most cases have heads the column, and the others are named in their cells.
    let usual =
        names().find(|&name| 2 * names().filter(|&other| other == name).count() > cases.len());
    let rows = cases.iter().map(|case| {
        let start = vec![format!("`{}`", case.case), escape(&case.what)];
        [start, figures(case, case.baseline_name.as_deref() != usual)].concat()
    });
    let baseline = escape(usual.unwrap_or("Baseline"));
    Ok(table(
        &["Case", "What", "Ours", &baseline, "Speed-up"],
        rows,
    ))
}

pub fn sweeps(results: &[Measurement]) -> String {
    let tables = rocshmem_bench_report::sweeps(results).map(|sizes| {
        let Measurement {
            case,
            what,
            baseline_name,
            ..
        } = &sizes[0];
        let baseline = escape(baseline_name.as_deref().unwrap_or("Baseline"));
        let rows = sizes
            .iter()
            .map(|size| [vec![size.size_text(size.size())], figures(size, false)].concat());
        let table = table(&["Size", "Ours", &baseline, "Speed-up"], rows);
        format!("### `{case}`: {}\n\n{table}", escape(what))
    });
    Vec::from_iter(tables).join("\n")
}

/// Names the cases and sizes whose baseline is faster.
pub fn slower(results: &[Measurement]) -> String {
    let mut list = String::new();
    for sizes in results.chunk_by(|a, b| a.case == b.case) {
        let lost = sizes
            .iter()
            .filter(|size| size.speedup.is_some_and(|ratio| ratio < 1.0));
        let lost = Vec::from_iter(lost.map(|size| size_text(size.bytes)));
        match (sizes.len(), lost.len()) {
            (_, 0) => {}
            (1, _) => list += &format!("- `{}`\n", sizes[0].case),
            _ => list += &format!("- `{}` at {}\n", sizes[0].case, lost.join(", ")),
        }
    }
    if list.is_empty() {
        "In this run, nowhere.\n".into()
    } else {
        list
    }
}

/// Our figure, the baseline's, and the speed-up.
fn figures(result: &Measurement, names_baseline: bool) -> Vec<String> {
    let quantity = |value| format!("{} {}", number(value), escape(result.unit_symbol()));
    let mut baseline = result.baseline.map(quantity).unwrap_or_default();
    if let Some(name) = result.baseline_name.as_ref().filter(|_| names_baseline) {
        baseline += &format!(": {}", escape(name));
    }
    let speedup = result.speedup.map(number).unwrap_or_default();
    vec![quantity(result.ours), baseline, speedup]
}

/// At least three significant digits, with commas between thousands.
fn number(value: f64) -> String {
    // Rounding may carry into the next power of ten.
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    let decimals = (2.0 - rounded.log10().floor()).clamp(0.0, 9.0) as usize;
    let mut text = format!("{value:.decimals$}");
    if decimals == 0 {
        for index in (1..text.len()).rev().skip(2).step_by(3) {
            text.insert(index, ',');
        }
    }
    text
}

fn table(heads: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut text = format!(
        "| {} |\n{}|\n",
        heads.join(" | "),
        "|---".repeat(heads.len())
    );
    text.extend(
        rows.into_iter()
            .map(|row| format!("| {} |\n", row.join(" | "))),
    );
    text
}

/// Keeps a run's text from becoming markup.
fn escape(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '<' => "&lt;".into(),
        '&' => "&amp;".into(),
        '\\' | '|' | '`' | '*' | '_' | '[' | ']' | '~' => format!("\\{character}"),
        '\n' | '\r' => " ".into(),
        _ => character.to_string(),
    });
    escaped.collect()
}
