//! The `mcp` lane: runs the official MCP clients against real servers, with stateful and stateless
//! revisions, over stdio and HTTP, and kills the servers in mid-call.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::fs::FileTypeExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use upkeep_os::process::Snapshot;
use upkeep_os::signal::Signal;

use super::Options;
use super::kit::Kit;
use crate::support::{self, Profile, Report, Upkeep, guard, procfs};

pub const NPM: [&str; 4] = [
    "@modelcontextprotocol/sdk@1.32.3",
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/server-everything@2026.8.31",
    "@modelcontextprotocol/server-filesystem@2026.8.31",
];
pub const PYPI: [&str; 2] = ["mcp==2.4.1", "mcp-server-time==2026.10.19"];

/// A call in flight must fail within this time after its server is killed.
pub const LIMIT: Duration = Duration::from_secs(1);

/// A server, a call to one of its tools, and a word that the result must contain.
struct Server {
    name: &'static str,
    run: &'static [&'static str],
    tool: &'static str,
    arguments: &'static str,
    word: &'static str,
}

const SERVERS: [Server; 3] = [
    Server {
        name: "everything",
        run: &["mcp-server-everything"],
        tool: "echo",
        arguments: r#"{"message": "hello"}"#,
        word: "hello",
    },
    Server {
        name: "filesystem",
        run: &["mcp-server-filesystem", "."],
        tool: "read_text_file",
        arguments: r#"{"path": "package.json"}"#,
        word: "dependencies",
    },
    Server {
        name: "time",
        run: &["mcp-server-time"],
        tool: "get_current_time",
        arguments: r#"{"timezone": "Asia/Tokyo"}"#,
        word: "+09:00",
    },
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (binary, project) = (options.binary.get(Profile::Debug)?, guard::scratch()?);
    let kit = Kit::new("clients", &NPM, &PYPI)?;
    let config = project.join("upkeep.toml");
    fs::write(&config, SERVERS.map(|server| kit.server(server.name, server.run)).concat())?;
    let upkeep = Upkeep::new(binary.clone(), &project)?;
    let (url, token) = super::serve(&upkeep, &[])?;
    let on_stdio = |words: &[&str]| {
        let args = [&["--file", &config.to_string_lossy(), "mcp"], words]
            .concat()
            .into_iter()
            .map(Value::from)
            .collect::<Value>();
        json!({ "command": binary, "args": args, "env": { "UPKEEP_HOME": upkeep.home() } })
    };

    for (language, program, script) in
        [("TypeScript", "node", "client.mjs"), ("Python", "python", "client.py")]
    {
        let mut client = Client::start(kit.command(program).arg(script))?;
        for revision in ["old", "new"] {
            for server in &SERVERS {
                let over_http = json!({ "url": format!("{url}/{}", server.name), "token": token });
                for (transport, to) in
                    [("stdio", on_stdio(&["connect", server.name])), ("HTTP", over_http)]
                {
                    let what = format!(
                        "{language}, {revision} revision, {transport}: a client outlives {}",
                        server.name
                    );
                    report.check(&what, || {
                        client.session(revision, to, |client| {
                            outlives(client, &upkeep, server, transport == "stdio")
                        })
                    });
                    upkeep.run(&["stop", server.name])?;
                }
            }
            report.check(
                &format!(
                    "{language}, {revision} revision: everything has the client sample a model"
                ),
                || {
                    client.session(revision, on_stdio(&["connect", "everything"]), |client| {
                        client.expect(
                            "trigger-sampling-request",
                            json!({ "prompt": "Well?" }),
                            "a sampled answer",
                        )
                    })
                },
            );
            report.check(
                &format!("{language}, {revision} revision: upkeep's own tools work"),
                || {
                    client.session(revision, on_stdio(&["control"]), |client| {
                        client.expect("status", json!({}), "filesystem")
                    })
                },
            );
        }
    }
    report.check("the clients have left no server behind", || {
        support::eventually(|| {
            let left: Vec<_> =
                upkeep.status()?.nodes.into_iter().filter(|node| node.pid.is_some()).collect();
            ensure!(left.is_empty(), "left running: {left:?}");
            Ok(())
        })
    });
    Ok(())
}

fn outlives(
    client: &mut Client,
    upkeep: &Upkeep,
    server: &Server,
    also_gateway: bool,
) -> Result<()> {
    let arguments: Value = serde_json::from_str(server.arguments)?;
    client.expect(server.tool, arguments.clone(), server.word)?;
    for is_gateway in [false].into_iter().chain(also_gateway.then_some(true)) {
        let nodes = upkeep.status()?.nodes;
        let child = nodes
            .iter()
            .filter(|node| node.name.node().as_str() == server.name)
            .find_map(|node| node.pid);
        let child = child.and_then(Snapshot::of).context("the server has no process")?;
        let victim = if is_gateway { super::gateway(upkeep)? } else { child.pid };
        let victim = Snapshot::of(victim).context("there is nothing to kill")?;

        // Stop the server first, so that the call stays in flight however fast the tool is.
        child.signal(Signal::STOP)?;
        support::eventually(|| {
            ensure!(procfs::is_frozen(child.pid), "the server has not stopped");
            Ok(())
        })?;
        client.send(&json!({ "tool": server.tool, "arguments": arguments }))?;
        support::eventually(|| {
            ensure!(unread(child.pid) > server.arguments.len(), "the call has not arrived");
            Ok(())
        })?;
        let killed = Instant::now();
        victim.signal(Signal::KILL)?;
        let (answer, took) = (client.receive()?, killed.elapsed());
        let reason = if is_gateway { "gateway was lost" } else { "did not answer" };
        ensure!(
            answer["error"].as_str().is_some_and(|error| error.contains(reason)),
            "it gave {answer}"
        );
        ensure!(took <= LIMIT, "the call failed only after {took:?}");
        client
            .expect(server.tool, arguments.clone(), server.word)
            .with_context(|| format!("after {} was killed", victim.name))?;
    }
    Ok(())
}

/// The most unread bytes in any pipe that a process reads. All pipes are checked, because the
/// Python SDK moves stdin off descriptor 0.
pub fn unread(pid: u32) -> usize {
    let inputs = procfs::descriptors(pid).filter(|link| {
        fs::metadata(link).is_ok_and(|target| target.file_type().is_fifo())
            && fs::symlink_metadata(link).is_ok_and(|link| link.permissions().readonly())
    });
    let pipes = inputs.filter_map(|link| File::options().write(true).open(link).ok());
    pipes.map(|pipe| upkeep_os::pipe::unread_bytes(&pipe)).max().unwrap_or(0)
}

/// A client script from `peers`, which answers each line of JSON with one line.
pub struct Client {
    requests: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    awaits_response: bool,
}

impl Client {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (requests, answers) = child.stdin.zip(child.stdout).context("there are no pipes")?;
        Ok(Self { requests, answers: BufReader::new(answers).lines(), awaits_response: false })
    }

    pub fn session(
        &mut self,
        revision: &str,
        mut to: Value,
        test: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        to["revision"] = revision.into();
        self.ask(&to).context("it cannot connect")?;
        let outcome = test(self);
        // Drain a response that a failed test left behind, so that the next session does not get
        // it.
        if self.awaits_response {
            self.receive()?;
        }
        outcome.and(self.ask(&json!({})).map(drop))
    }

    pub fn expect(&mut self, tool: &str, arguments: Value, word: &str) -> Result<()> {
        let result = self.ask(&json!({ "tool": tool, "arguments": arguments }))?;
        ensure!(result["isError"] != true && result.to_string().contains(word), "it gave {result}");
        Ok(())
    }

    fn ask(&mut self, request: &Value) -> Result<Value> {
        self.send(request)?;
        let answer = self.receive()?;
        ensure!(answer["error"].is_null(), "{}", answer["error"]);
        Ok(answer)
    }

    pub fn send(&mut self, request: &Value) -> Result<()> {
        self.awaits_response = true;
        Ok(self.requests.write_all(format!("{request}\n").as_bytes())?)
    }

    pub fn receive(&mut self) -> Result<Value> {
        self.awaits_response = false;
        Ok(serde_json::from_str(&self.answers.next().context("the client has exited")??)?)
    }
}
