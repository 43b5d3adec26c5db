//! Does what a browser does with Vite's dev server: loads a module, and waits for its update.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tungstenite::ClientRequestBuilder;
use upkeep_testkit::Site;

use crate::mcp::kit::Kit;
use crate::support::{Upkeep, eventually, guard};

const SERVICE: &str = "[service.web]\nrun = 'vite --port $PORT'\nexpose = true\nready.http = '/'";

pub fn check(binary: &Path, kit: &Kit) -> Result<()> {
    let folder = guard::scratch()?.join("shop");
    let write_module = |number: u32| {
        let module = format!("document.title = 'edit {number}';\nimport.meta.hot.accept();\n");
        fs::write(folder.join("main.js"), module)
    };
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("upkeep.toml"), kit.env() + SERVICE)?;
    fs::write(folder.join("index.html"), r#"<script type="module" src="/main.js"></script>"#)?;
    write_module(0)?;
    let upkeep = Upkeep::new(binary.into(), &folder)?;
    upkeep.run(&["up"])?;
    let url = upkeep.node("web")?.url.context("web has no URL")?;
    ensure!(url.starts_with("http://web.shop.localhost:"), "web is at {url}");

    let site = Site::at(&url);
    let get = |path| -> Result<String> {
        let mut connection = site.connect()?;
        connection.send("GET", path, "")?;
        let answer = connection.receive()?;
        ensure!(answer.status == 200, "{path}: {answer:?}");
        Ok(answer.body)
    };
    let client = get("/@vite/client")?;
    let token = client.split("wsToken = \"").nth(1).and_then(|rest| rest.split('"').next());
    let token = token.context("Vite's client has no token")?;
    let address = format!("{}/?token={token}", url.replacen("http", "ws", 1));
    let request = ClientRequestBuilder::new(address.parse()?).with_sub_protocol("vite-hmr");
    let (mut socket, _) = tungstenite::client(request.with_header("Origin", &url), site.socket()?)
        .map_err(|error| anyhow!("no WebSocket: {error}"))?;
    ensure!(get("/main.js")?.contains("edit 0"), "the module is another");

    // Vite misses an edit from before its watcher is ready, so the edit is repeated.
    socket.get_ref().set_read_timeout(Some(Duration::from_secs(1)))?;
    eventually(|| {
        write_module(1)?;
        let message: Value = serde_json::from_str(socket.read()?.to_text()?)?;
        ensure!(message["updates"][0]["path"] == "/main.js", "the message is {message}");
        Ok(())
    })?;
    ensure!(get("/main.js")?.contains("edit 1"), "the module is still the old one");
    Ok(())
}
