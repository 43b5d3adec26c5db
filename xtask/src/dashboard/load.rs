//! Checks that the dashboard stays small and usable under load. The page's CPU time is printed but
//! not checked, because it depends on the machine.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Browser, Fixture, row};
use crate::support::guard;

const NODES: usize = 1000;

/// The most DOM elements that the page may have.
const MAX_ELEMENTS: u64 = 10_000;

const LAST_LINE: &str = "Number(document.querySelector('#logs').lastChild?.lastChild.textContent)";

pub fn flood(Fixture { page, upkeep, .. }: &mut Fixture) -> Result<()> {
    upkeep.run(&["start", "flood"])?;
    let outcome = measured(page, |page| {
        page.click(&format!("{} a", row("flood")))?;
        page.wait_for_text("#pace", "Too fast")?;
        for _ in 0..2 {
            page.wait_until(&format!("(window.line = {LAST_LINE}) > 0"))?;
            page.wait_until(&format!("{LAST_LINE} > window.line"))?;
        }
        page.click("#detail [aria-label='Stop flood']")?;
        page.wait_for_text(&row("flood"), "stopped")?;
        let last = upkeep.run(&["logs", "flood", "--lines", "1"])?;
        page.wait_for_text("#logs > :last-child", last.trim())
    });
    upkeep.run(&["stop", "flood"]).and(outcome)
}

pub fn many_nodes(Fixture { page, upkeep, .. }: &mut Fixture) -> Result<()> {
    let file = guard::scratch()?.join("crowd/upkeep.toml");
    let service = |number: usize| {
        let needs = if number < 10 { String::new() } else { format!("'n{}'", number / 10) };
        format!(
            "[service.n{number}]\nrun = ['sleep', '1d']\nneeds = [{needs}]\nready.after = '1ms'\nrestart = 'never'\n"
        )
    };
    fs::create_dir(file.with_file_name(""))?;
    fs::write(&file, (0..NODES).map(service).collect::<String>())?;
    upkeep.run(&["up", "--file", &file.to_string_lossy()])?;
    measured(page, |page| {
        page.click("#runs a[href='#/crowd']")?;
        page.wait_for_text("#graph", "1,000 running")?;
        page.wait_for_text(&row("n0"), "MiB")?;
        upkeep.run(&["signal", "KILL", "n987", "--run", "crowd"])?;
        page.wait_for_text("tbody tr", "n987crashed")?;
        page.type_text("fn54")?;
        page.click(&format!("{} a", row("n543")))?;
        page.wait_for_text("#detail dl", "Needsn54")?;
        page.wait_for_text("#graph .canvas", "n54")
    })?;
    page.eval("document.querySelector('#filter').select()")?;
    page.type_text(" ")
}

fn measured(page: &mut Browser, work: impl FnOnce(&mut Browser) -> Result<()>) -> Result<()> {
    page.call("Performance.enable", json!({"timeDomain": "threadTicks"}))?;
    let began = Instant::now();
    work(page)?;
    let (took, metrics) = (began.elapsed(), page.call("Performance.getMetrics", json!({}))?);
    page.call("Performance.disable", json!({}))?;
    let mut metrics = metrics["metrics"].as_array().into_iter().flatten();
    let busy = metrics
        .find(|metric| metric["name"] == "TaskDuration")
        .and_then(|metric| metric["value"].as_f64());
    let busy = busy.context("Chromium does not say how busy it was")?;
    let elements = page.eval("document.querySelectorAll('*').length")?.as_u64().unwrap_or(u64::MAX);
    println!("       {elements} elements, and {busy:.1}s of the page's CPU in {took:.1?}");
    ensure!(elements <= MAX_ELEMENTS, "the page has {elements} elements");
    Ok(())
}
