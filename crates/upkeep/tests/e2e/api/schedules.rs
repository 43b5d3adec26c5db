//! Stopping a scheduled task through the API.

use super::Api;
use crate::started;

#[test]
fn a_stop_ends_the_schedule_unless_it_is_for_this_run() {
    let sandbox = started("[task.job]\nrun = 'exec fixture'\nschedule = '* * * * * *'");
    let api = Api::of(&sandbox);
    for (query, is_kept) in [("?this_run=true", true), ("", false)] {
        sandbox.wait_for_state("job", "running");
        api.post(&format!("runs/app/nodes/job/stop{query}"), "");
        assert_eq!(sandbox.node("job")["next_run"].is_string(), is_kept);
    }
}
