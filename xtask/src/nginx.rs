//! The `nginx` lane: supervises nginx with its defaults, under which it daemonizes, forks workers
//! and reloads on HUP. Then replaces replicas behind it, under load.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;

use anyhow::{Result, ensure};
use upkeep_testkit::{Load, Site, reserve_ports};

use crate::expose::app::{App, Fault, UVICORN};
use crate::expose::{self, during};
use crate::support::{self, Binary, Profile, Report, Upkeep, debian, guard};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let folder = guard::scratch()?.join("proxy");
    fs::create_dir_all(&folder)?;
    let binary = options.binary.get(Profile::Debug)?;
    let upkeep = Upkeep::new(binary.clone(), &folder)?;
    let nginx = debian::folder_of("nginx", "nginx")?.join("nginx");
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let answer_with = |text: &str| {
        let server = format!("server {{ listen 127.0.0.1:{port}; return 200 {text}; }}");
        fs::write(folder.join("nginx.conf"), nginx_config(&server))
    };
    let configure = |keys: &str| {
        let run = format!("{} -p . -c nginx.conf -e stderr", nginx.display());
        let config = format!("[service.proxy]\nrun = '{run}'\nport = {port}\n{keys}");
        fs::write(folder.join("upkeep.toml"), config)
    };
    answer_with("first")?;

    report.check("with no pidfile, up says that it daemonized and leaves nothing running", || {
        configure("")?;
        // nginx listens before it forks, so each start races with the port probe. Repeat to hit
        // both orders.
        for _ in 0..20 {
            let output = upkeep.command(&["up"]).output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.code() == Some(1) && said.contains("it daemonized"), "{said}");
            ensure!(get(port).is_err(), "nginx still answers");
        }
        Ok(())
    });
    report.check("with a pidfile, its master is the main process, and HUP reloads it", || {
        configure("pidfile = 'nginx.pid'\nstop = { to = 'main', signal = 'QUIT' }")?;
        upkeep.run(&["up"])?;
        let master = fs::read_to_string(folder.join("nginx.pid"))?.trim().parse().ok();
        ensure!(get(port)?.ends_with("first"), "nginx gives another answer");
        answer_with("second")?;
        upkeep.run(&["signal", "HUP", "proxy"])?;
        support::eventually(|| {
            ensure!(get(port)?.ends_with("second"), "nginx has not reloaded");
            Ok(())
        })?;
        ensure!(upkeep.node("proxy")?.pid == master, "the main process is not the master");
        Ok(())
    });
    report.check("down ends it gracefully", || {
        upkeep.run(&["down"])?;
        let exit = upkeep.node("proxy")?.last_exit;
        ensure!(exit.is_some_and(|exit| exit.is_success()), "it ended with {exit:?}");
        upkeep.run(&["daemon", "stop"])?;
        guard::wait_until_alone()
    });
    replace_replicas(&binary, &nginx, report)
}

/// Two replicas on fixed ports, with the defaults of both nginx and `rollout`.
fn replace_replicas(binary: &Path, nginx: &Path, report: &mut Report) -> Result<()> {
    let (port, _reservation) = reserve_ports(3);
    let (first, second) = (port + 1, port + 2);
    let config = format!(
        "port = {first}\nreplicas = 2\n[release.app]\nsettle = '1s'\n\
         [service.nginx]\nrun = '{} -p . -c nginx.conf -e stderr'\nport = {port}\n\
         pidfile = 'nginx.pid'",
        nginx.display()
    );
    let app = App::new(binary, &expose::kit()?, &UVICORN, "shop", &config)?;
    let servers = format!(
        "upstream web {{ server 127.0.0.1:{first}; server 127.0.0.1:{second}; }} \
         server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://web; }} }}"
    );
    fs::write(app.folder.join("nginx.conf"), nginx_config(&servers))?;
    app.upgrade("1", Fault::None)?;
    app.upkeep.run(&["up"])?;

    // A server that stops can drop a connection that it has only just accepted, and nginx does not
    // repeat a POST. Only `rollout.before_stop` or `expose` prevents that.
    let load = || Load::of_gets(&Site::on(port));
    report.check("an upgrade of two replicas behind it fails no request", || {
        during(load(), &["1", "2"], &[], || app.upgrade("2", Fault::None).map(drop))
    });
    report.check("nor does a restart right after that", || {
        during(load(), &["2"], &[], || app.restart())
    });
    app.upkeep.run(&["down"]).map(drop)
}

fn nginx_config(servers: &str) -> String {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temp;"));
    format!("pid nginx.pid; events {{}} http {{ access_log off; {} {servers} }}", folders.concat())
}

fn get(port: u16) -> Result<String> {
    let (mut stream, mut response) =
        (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut response)?;
    Ok(response)
}
