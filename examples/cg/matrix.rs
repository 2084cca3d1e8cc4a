//! The matrix: a mesh's, or a Matrix Market file's.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sprs::io::{IoError, read_matrix_market_from_bufread};
use sprs::num_kinds::NumKind;
use sprs::{CsMat, TriMat};

/// Rows, and entries, must have 32-bit indices.
const MOST: usize = u32::MAX as usize;
/// Programs that assemble both triangles apart leave them different by rounding.
const ASYMMETRY: f64 = 1e-10;

/// The five-point Laplacian on a square.
pub fn mesh(side: usize) -> CsMat<f64> {
    let mut entries = TriMat::new((side * side, side * side));
    for point in 0..side * side {
        entries.add_triplet(point, point, 4.0);
        let left = (point % side > 0).then(|| point - 1);
        for other in left.into_iter().chain(point.checked_sub(side)) {
            entries.add_triplet(point, other, -1.0);
            entries.add_triplet(other, point, -1.0);
        }
    }
    entries.to_csr()
}

/// Reads a file, and checks all that can be told without solving.
pub fn read(path: &Path) -> Result<CsMat<f64>> {
    let load = || {
        let matrix = parse(&String::from_utf8_lossy(&std::fs::read(path)?))?;
        check(&matrix).map(|()| matrix)
    };
    load().with_context(|| format!("cannot use {}", path.display()))
}

/// The reader names no line, panics at an index outside the matrix, and never ends on a file
/// without sizes. So it is given only lines with content, and sizes that no index exceeds.
fn parse(text: &str) -> Result<CsMat<f64>> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let mut lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty());
    let header = lines.next().context("the file is empty")?.1.to_lowercase();
    let header = Vec::from_iter(header.split_whitespace());
    let ["%%matrixmarket", "matrix", "coordinate", field, storage] = header[..] else {
        bail!("malformed header: expected `%%MatrixMarket matrix coordinate FIELD STORAGE`");
    };
    ensure!(
        ["real", "integer"].contains(&field) && ["general", "symmetric"].contains(&storage),
        "it is {field} and {storage}, but must be real or integer, and general or symmetric"
    );
    let lines = Vec::from_iter(lines.filter(|(_, line)| !line.starts_with('%')));
    let ((number, sizes), entries) = lines.split_first().context("malformed: it has no sizes")?;
    let numbers: Result<Vec<usize>, _> = sizes.split_whitespace().map(str::parse).collect();
    let Ok(&[rows, columns, count]) = numbers.as_deref() else {
        bail!("malformed sizes in line {number}: `{sizes}`");
    };
    ensure!(rows == columns, "it is not square: {rows} x {columns}");
    ensure!(
        count == entries.len(),
        "malformed: line {number} announces {count} entries, but {} follow",
        entries.len()
    );
    ensure!(rows > 0 && count < MOST / 2, "it is empty or too large");
    ensure!(
        count >= rows,
        "it is not positive definite: {count} entries cannot fill a diagonal of {rows}"
    );

    let body = Vec::from_iter(entries.iter().map(|(_, line)| *line)).join("\n");
    let text = format!(
        "{}\n{1} {1} {count}\n{body}\n",
        header.join(" "),
        usize::MAX
    );
    let triplets = read_triplets(&text).map_err(|unread| {
        let (number, line) = entries[count - 1 - unread];
        anyhow!("malformed entry in line {number}: `{line}`")
    })?;
    let mut matrix = TriMat::new((rows, rows));
    for (row, column, value) in triplets {
        let entry = || format!("entry ({}, {})", row + 1, column + 1);
        ensure!(
            row.max(column) < rows,
            "{} is out of range: it has {rows} rows",
            entry()
        );
        ensure!(value.is_finite(), "{} is {value}", entry());
        matrix.add_triplet(row, column, value);
    }
    Ok(matrix.to_csr())
}

/// The error is the number of lines after the bad one.
fn read_triplets(text: &str) -> Result<Vec<(usize, usize, f64)>, usize> {
    let mut rest = text.as_bytes();
    let triplets = match read_matrix_market_from_bufread::<f64, usize, _>(&mut rest) {
        Err(IoError::MismatchedMatrixMarketRead(_, NumKind::Integer)) => {
            rest = text.as_bytes();
            read_matrix_market_from_bufread::<i64, usize, _>(&mut rest)
                .map(|all| Vec::from_iter(all.into_iter().map(|(&v, (i, j))| (i, j, v as f64))))
        }
        real => real.map(|all| Vec::from_iter(all.into_iter().map(|(&v, (i, j))| (i, j, v)))),
    };
    triplets.map_err(|_| rest.iter().filter(|&&byte| byte == b'\n').count())
}

fn check(matrix: &CsMat<f64>) -> Result<()> {
    let diagonal = diagonal(matrix);
    if let Some(row) = diagonal.iter().position(|&value| value <= 0.0) {
        let (value, row) = (diagonal[row], row + 1);
        bail!("it is not positive definite: entry ({row}, {row}) is {value}");
    }
    for (&value, (row, column)) in matrix {
        let mirrored = matrix.get(column, row).copied().unwrap_or(0.0);
        ensure!(
            (value - mirrored).abs() <= ASYMMETRY * diagonal[row].sqrt() * diagonal[column].sqrt(),
            "it is not symmetric: entry ({0}, {1}) is {value}, but ({1}, {0}) is {mirrored}",
            row + 1,
            column + 1
        );
    }
    Ok(())
}

pub fn diagonal(matrix: &CsMat<f64>) -> Vec<f64> {
    let entry = |row| matrix.get(row, row).copied().unwrap_or(0.0);
    (0..matrix.rows()).map(entry).collect()
}

pub fn multiply(matrix: &CsMat<f64>, vector: &[f64]) -> Vec<f64> {
    let rows = matrix.outer_iterator();
    rows.map(|row| {
        row.iter()
            .map(|(column, value)| value * vector[column])
            .sum()
    })
    .collect()
}
