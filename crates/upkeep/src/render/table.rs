//! Lays out tables without borders, so that rows are easy to process with `grep` and `awk`.

use console::{Alignment, measure_text_width, pad_str};
use upkeep_text::style::{DIM, paint};

/// A column that has no heading and only empty cells is left out.
pub fn layout<const N: usize>(columns: [(&str, Alignment); N], rows: Vec<[String; N]>) -> String {
    // An empty heading gets no colour codes, which would stop trailing spaces from being trimmed.
    let dim = |heading: &str| if heading.is_empty() { String::new() } else { paint(DIM, heading) };
    let headings = columns.map(|(heading, _)| dim(heading));
    let rows: Vec<[String; N]> = [headings].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = (0..N)
            .filter(|column| widths[*column] > 0)
            .map(|column| pad_str(&row[column], widths[column], columns[column].1, None));
        let line = cells.collect::<Vec<_>>().join("  ");
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| paint(DIM, "-"))
}
