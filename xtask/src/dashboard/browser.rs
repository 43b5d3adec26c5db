//! Headless Chromium, driven by its DevTools protocol over a pair of pipes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::support::{TIMEOUT, debian, eventually, guard, procfs};

/// These flags disable name resolution, so the browser can reach only the page under test.
const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu",
    "--no-first-run",
    "--window-size=1440,1000",
];

/// A browser with one tab.
pub struct Browser {
    process: Child,
    commands: ChildStdin,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    /// Uncaught exceptions and Content-Security-Policy violations.
    pub errors: Vec<String>,
    /// Every URL that the page has requested.
    pub requests: Vec<String>,
}

impl Browser {
    pub fn start() -> Result<Self> {
        let folder = guard::scratch()?;
        let (program, log) = (chromium()?, folder.join("chromium.log"));
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
            .arg(program)
            .args(FLAGS);
        command.arg(format!("--user-data-dir={}", folder.join("chromium").display()));
        // Chromium's sandbox does not work as root.
        command.args(is_root()?.then_some("--no-sandbox"));
        command
            .env("HOME", &folder)
            .env("LD_LIBRARY_PATH", debian::libraries()?)
            .env("FONTCONFIG_FILE", fonts()?);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut process = command.spawn()?;
        let (commands, replies) =
            process.stdin.take().zip(process.stdout.take()).context("pipes")?;
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let texts = BufReader::new(replies).split(0).map_while(Result::ok);
            texts
                .flat_map(|text| serde_json::from_slice(&text))
                .try_for_each(|message| sender.send(message))
        });

        let (session, calls, errors, requests) = Default::default();
        let mut browser = Self { process, commands, messages, session, calls, errors, requests };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let tab = tab.with_context(|| fs::read_to_string(log).unwrap_or_default())?;
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)?["sessionId"].take());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}))?;
        }
        Ok(browser)
    }

    pub fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.commands.write_all(format!("{call}\0").as_bytes())?;
        loop {
            let message = self.messages.recv_timeout(TIMEOUT);
            let mut message = message.with_context(|| format!("no answer to {method}"))?;
            if message["id"] == self.calls {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
            self.note(message["method"].as_str().unwrap_or_default(), &message["params"]);
        }
    }

    fn note(&mut self, event: &str, details: &Value) {
        match event {
            "Runtime.exceptionThrown" => self.errors.push(details["exceptionDetails"].to_string()),
            "Log.entryAdded" if details["entry"]["source"] == "security" => {
                self.errors.push(details["entry"]["text"].to_string());
            }
            "Network.requestWillBeSent" => {
                self.requests.extend(details["request"]["url"].as_str().map(String::from));
            }
            _ => {}
        }
    }

    pub fn open(&mut self, url: &str) -> Result<()> {
        self.call("Page.navigate", json!({"url": url})).map(drop)
    }

    /// Evaluates JavaScript in the page.
    pub fn eval(&mut self, script: &str) -> Result<Value> {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut outcome = self.call("Runtime.evaluate", params)?;
        if let Some(details) = outcome.get("exceptionDetails") {
            bail!("`{script}` threw {}", details["exception"]["description"]);
        }
        Ok(outcome["result"]["value"].take())
    }

    /// Waits until a JavaScript expression is `true`.
    pub fn wait_until(&mut self, script: &str) -> Result<()> {
        eventually(|| {
            let value = self.eval(script)?;
            ensure!(value == true, "`{script}` gives {value}");
            Ok(())
        })
    }

    /// Waits until the first element that matches `selector` is visible and contains `text`.
    pub fn wait_for_text(&mut self, selector: &str, text: &str) -> Result<()> {
        eventually(|| {
            let script =
                format!("(it => it.checkVisibility() && it.textContent)({})", find(selector));
            let shown = self.eval(&script)?;
            let has_it = shown.as_str().is_some_and(|shown| shown.contains(text));
            ensure!(has_it, "`{selector}` shows {:.500}, and not {text:?}", shown.to_string());
            Ok(())
        })
    }

    /// Clicks an element with the mouse, once it is enabled and uncovered. The page may re-render
    /// between locating and clicking, so a click that misses is suppressed and retried.
    pub fn click(&mut self, selector: &str) -> Result<()> {
        let script = format!(
            "(it => {{
                it.scrollIntoView({{block: 'nearest'}});
                const box = it.getBoundingClientRect();
                const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
                if (it.disabled || !it.contains(document.elementFromPoint(x, y))) throw Error('not clickable');
                removeEventListener('click', window.judge, true);
                window.isHit = false;
                window.judge = (click) => {{
                    window.isHit = it.contains(click.target);
                    if (!window.isHit) click.preventDefault(), click.stopImmediatePropagation();
                }};
                addEventListener('click', window.judge, {{capture: true, once: true}});
                return {{x, y, button: 'left', clickCount: 1}};
            }})({})",
            find(selector)
        );
        eventually(|| {
            let mut event = self.eval(&script)?;
            for kind in ["mousePressed", "mouseReleased"] {
                event["type"] = kind.into();
                self.call("Input.dispatchMouseEvent", event.clone())?;
            }
            ensure!(self.eval("window.isHit")? == true, "the click missed `{selector}`");
            Ok(())
        })
    }

    /// Presses each key in turn. `\r` is Enter.
    pub fn type_text(&mut self, text: &str) -> Result<()> {
        for letter in text.chars() {
            let key = if letter == '\r' { "Enter".into() } else { letter.to_string() };
            for kind in ["keyDown", "keyUp"] {
                self.call(
                    "Input.dispatchKeyEvent",
                    json!({"type": kind, "key": key, "text": letter}),
                )?;
            }
        }
        Ok(())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The lane's guard kills any remaining child processes.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn find(selector: &str) -> String {
    format!("document.querySelector({})", Value::from(selector))
}

/// Writes a fontconfig file that also finds the fonts that were unpacked with Chromium.
fn fonts() -> Result<PathBuf> {
    let file = guard::scratch()?.join("fonts.conf");
    let folders = [debian::root()?, "/".into()]
        .map(|root| format!("<dir>{}</dir>", root.join("usr/share/fonts").display()));
    let cache = r#"<cachedir prefix="xdg">fontconfig</cachedir>"#;
    fs::write(&file, format!("<fontconfig>{}{cache}</fontconfig>", folders.concat()))?;
    Ok(file)
}

fn is_root() -> Result<bool> {
    Ok(procfs::figure(std::process::id(), "status", "Uid")? == 0)
}

/// Chromium from `PATH`, or else from Debian's package.
fn chromium() -> Result<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    match env::split_paths(&folders)
        .map(|folder| folder.join("chromium"))
        .find(|path| path.is_file())
    {
        Some(program) => Ok(program),
        // The wrapper script in `bin` has absolute paths, so use the real binary.
        None => Ok(debian::folder_of("chromium", "chromium")?.join("../lib/chromium/chromium")),
    }
}
