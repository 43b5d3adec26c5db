//! CPU and memory sparklines, with the newest sample on the right.

use ratatui::text::{Line, Span};
use upkeep_view::usage::Usage;

use super::common::DIM;
use crate::history::Series;

/// The full block is left out, so that the lines of two rows never touch.
const BARS: [&str; 7] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇"];

/// The minimum full scale for CPU, in percent of a core, so that an idle node looks idle.
const MIN_CPU_RANGE: f32 = 25.0;

/// The minimum full scale for memory, as a fraction of the peak.
const MIN_MEMORY_RANGE: f32 = 0.25;

/// Scaled from zero to the peak.
pub fn cpu(series: &Series, width: usize) -> Line<'static> {
    let values = last(series, width, |usage| usage.cpu_percent);
    let peak = values.iter().flatten().copied().fold(MIN_CPU_RANGE, f32::max);
    bars(&values, 0.0, peak, width)
}

/// Scaled from the minimum to the maximum, since the trend is what matters for memory.
pub fn memory(series: &Series, width: usize) -> Line<'static> {
    let values = last(series, width, |usage| Some(usage.memory_bytes as f32));
    let known = || values.iter().flatten().copied();
    let (least, most) = (known().fold(f32::MAX, f32::min), known().fold(1.0, f32::max));
    bars(&values, least, (most - least).max(most * MIN_MEMORY_RANGE), width)
}

fn last(series: &Series, width: usize, read: impl Fn(Usage) -> Option<f32>) -> Vec<Option<f32>> {
    let first = series.len().saturating_sub(width);
    series.range(first..).map(|sample| sample.and_then(&read)).collect()
}

fn bars(values: &[Option<f32>], floor: f32, range: f32, width: usize) -> Line<'static> {
    let top = BARS.len() - 1;
    let bar = |value: f32| match top.min(((value - floor) / range * top as f32).round() as usize) {
        0 => Span::styled(BARS[0], DIM),
        height => Span::raw(BARS[height]),
    };
    let blanks = std::iter::repeat_n(&None, width - values.len());
    blanks.chain(values).map(|value| value.map_or(Span::raw(" "), bar)).collect()
}
