//! `watch` and `ignore_watch`, as the globs of `restart_on_change`.

use crate::{
    context::Context,
    draft::{Table, Value},
    text::Text,
    tree::{Data, Fields, Item, flag},
};

/// What pm2 ignores unless it is told otherwise.
const IGNORED: [&str; 2] = ["**/.*", "**/node_modules"];

pub(super) fn read(app: &mut Fields, dir: &Text, table: &mut Table, cx: &Context) -> Option<()> {
    let (watch, ignore) = (app.take("watch"), app.take("ignore_watch"));
    let at = watch.as_ref().map(|it| it.at.clone());
    let mut watched = watch.map(|it| paths(it, cx));
    match watched.as_deref() {
        Some([one]) if flag(one) == Some(false) => watched = None,
        Some([one]) if flag(one) == Some(true) => watched = Some(vec![".".into()]),
        Some([]) => watched = Some(vec![".".into()]),
        _ => {}
    }
    let (Some(watched), Some(at)) = (watched, at) else {
        cx.warn(&ignore?.at, "is left out: nothing is watched");
        return None;
    };
    let ignored = ignore.map_or_else(|| IGNORED.map(String::from).into(), |it| exclusions(it, cx));
    let dir = Text::from(cx.expand_now(dir, &at)?);
    let globs = |paths: Vec<String>, excludes| {
        let dir = &dir;
        paths.into_iter().filter_map(move |path| {
            Some(Value::Glob {
                pattern: Text::from(glob(&path)).joined_to(dir).literal()?,
                excludes,
            })
        })
    };
    let globs = globs(watched, false).chain(globs(ignored, true)).collect();
    table.set("restart_on_change", Value::List(globs), &at);
    Some(())
}

fn paths(item: Item, cx: &Context) -> Vec<String> {
    match item.data {
        Data::Scalar(_) => {
            item.string(cx).iter().flat_map(|it| it.split_whitespace()).map(Into::into).collect()
        }
        _ => item.items().iter().filter_map(|it| it.string(cx)).collect(),
    }
}

/// Leaves out regular expressions, which as globs would match nothing.
fn exclusions(item: Item, cx: &Context) -> Vec<String> {
    let at = item.at.clone();
    let (patterns, globs): (Vec<_>, _) =
        paths(item, cx).into_iter().partition(|it| it.contains(['\\', '^', '$', '|']));
    for pattern in patterns {
        let instead = "so those files are watched; write a glob such as **/*.log";
        cx.warn(&at, format!("has the regular expression {pattern}, which is left out, {instead}"));
    }
    globs
}

fn glob(path: &str) -> &str {
    match path.trim_start_matches("./").trim_end_matches('/') {
        "" | "." => "**",
        path => path,
    }
}
