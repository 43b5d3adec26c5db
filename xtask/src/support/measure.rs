//! Medians and ratios for the lanes that measure time.

use std::time::Duration;

use anyhow::{Result, ensure};

pub fn median(count: usize, mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(median_of((0..count).map(|_| measure()).collect::<Result<_>>()?))
}

pub fn median_of(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Measures two cases alternately, prints their medians, and returns the ratio of the second to the
/// first.
pub fn compare(
    what: &str,
    count: usize,
    mut measure: impl FnMut(bool) -> Result<f64>,
) -> Result<f64> {
    let pairs = (0..count).map(|_| Ok((measure(false)?, measure(true)?)));
    let (first, second): (Vec<f64>, Vec<f64>) = pairs.collect::<Result<_>>()?;
    let [first, second] = [first, second].map(|times| Duration::from_secs_f64(median_of(times)));
    let ratio = second.div_duration_f64(first);
    println!("{what}: {first:.2?} and {second:.2?}, a ratio of {ratio:.2}");
    Ok(ratio)
}

pub fn at_most(value: f64, limit: f64) -> Result<()> {
    ensure!(value <= limit, "it is {value:.2}");
    Ok(())
}
