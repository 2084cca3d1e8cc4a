//! Draws the sweeps: latencies in the left column, and bandwidths in the right.

use anyhow::{Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::{Measurement, sweeps};

const PANEL_WIDTH: u32 = 480;
const PANEL_HEIGHT: u32 = 320;
const TITLE_HEIGHT: u32 = 40;
const FONT: &str = "sans-serif";
// Readers who confuse red and green can tell these apart.
const OURS: RGBColor = RGBColor(0, 114, 178);
const BASELINE: RGBColor = RGBColor(213, 94, 0);
const GRID: RGBColor = RGBColor(225, 225, 225);

/// An SVG picture with a panel for each sweep among `results`.
///
/// # Errors
/// There is no sweep, or a figure is not positive.
pub fn plot(results: &[Measurement]) -> Result<String> {
    let (times, rates): (Vec<_>, Vec<_>) = sweeps(results).partition(|sizes| sizes[0].is_time());
    let mut columns = vec![times, rates];
    columns.retain(|column| !column.is_empty());
    ensure!(!columns.is_empty(), "there is no sweep to plot");
    let rows = columns.iter().map(Vec::len).fold(0, usize::max);
    let size = (
        PANEL_WIDTH * columns.len() as u32,
        TITLE_HEIGHT + PANEL_HEIGHT * rows as u32,
    );

    let mut svg = String::new();
    {
        let picture = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        picture.fill(&WHITE)?;
        let (title, body) = picture.split_vertically(TITLE_HEIGHT);
        let Measurement { device, gpus, .. } = &columns[0][0][0];
        let text = match gpus {
            0 => "The CPU back end".into(),
            1 => format!("PEs that share one {device}: library overhead, not a link"),
            _ => format!("PEs on one host, with several {device}"),
        };
        title.margin(12, 0, 0, 0).titled(&text, (FONT, 18))?;
        for (area, column) in body.split_evenly((1, columns.len())).iter().zip(&columns) {
            for (panel, sizes) in area.split_evenly((rows, 1)).iter().zip(column) {
                draw_sweep(panel, sizes)?;
            }
        }
        picture.present()?;
    }
    Ok(svg)
}

fn draw_sweep(panel: &DrawingArea<SVGBackend, Shift>, sizes: &[Measurement]) -> Result<()> {
    let first = &sizes[0];
    let curve = |figure: fn(&Measurement) -> Option<f64>| -> Vec<(f64, f64)> {
        let point = |size: &Measurement| Some((size.size() as f64, figure(size)?));
        sizes.iter().filter_map(point).collect()
    };
    let (ours, baseline) = (curve(|size| Some(size.ours)), curve(|size| size.baseline));
    let points = || ours.iter().chain(&baseline);
    ensure!(
        points().all(|&(size, figure)| size > 0.0 && figure > 0.0),
        "{} has a size or a figure that is not positive",
        first.case
    );
    let xs = powers_around(2.0, points().map(|point| point.0));
    let ys = powers_around(10.0, points().map(|point| point.1));
    let (x_range, y_range) = (xs[0] / 1.5..xs[xs.len() - 1] * 1.5, ys[0]..ys[ys.len() - 1]);
    let x_ticks = xs.into_iter().step_by(4).collect();

    let mut chart = ChartBuilder::on(panel)
        .caption(&first.what, (FONT, 18))
        .margin(12)
        .margin_right(28)
        .x_label_area_size(24)
        .y_label_area_size(72)
        .build_cartesian_2d(
            x_range.log_scale().with_key_points(x_ticks),
            y_range.log_scale().with_key_points(ys),
        )?;
    let (quantity, better) = match first.is_time() {
        true => ("latency", "lower"),
        false => ("bandwidth", "higher"),
    };
    chart
        .configure_mesh()
        .bold_line_style(GRID)
        .label_style((FONT, 15))
        .x_label_formatter(&|&size| first.size_text(size as u64))
        .y_label_formatter(&f64::to_string)
        .y_desc(format!(
            "{quantity} in {}, {better} is better",
            first.unit_symbol()
        ))
        .draw()?;

    let baseline_name = first.baseline_name.as_deref().unwrap_or("baseline");
    for (name, points, colour) in [
        (baseline_name, baseline, BASELINE),
        ("rocshmem-rs", ours, OURS),
    ] {
        if points.is_empty() {
            continue;
        }
        let line = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points, line).point_size(3))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], line));
    }
    // Times rise at the right and rates level off there, so this corner is free.
    let corner = match first.is_time() {
        true => SeriesLabelPosition::UpperLeft,
        false => SeriesLabelPosition::LowerRight,
    };
    chart
        .configure_series_labels()
        .position(corner)
        .label_font((FONT, 15))
        .draw()?;
    Ok(())
}

/// The fewest consecutive powers of `base`, and at least two, that enclose the values.
fn powers_around(base: f64, values: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let exponents = values.map(|value| value.log2() / base.log2());
    let least = exponents.clone().fold(f64::INFINITY, f64::min).floor();
    let most = exponents.fold(least + 1.0, f64::max).ceil();
    Vec::from_iter((least as i32..=most as i32).map(|exponent| base.powi(exponent)))
}
