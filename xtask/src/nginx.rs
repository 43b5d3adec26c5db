//! The `nginx` lane: supervises nginx with its defaults, under which it daemonizes, forks workers
//! and reloads on HUP.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use anyhow::{Result, ensure};

use crate::support::{self, Binary, Profile, Report, Upkeep, debian, guard};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let folder = guard::scratch()?.join("proxy");
    fs::create_dir_all(&folder)?;
    let upkeep = Upkeep::new(options.binary.get(Profile::Debug)?, &folder)?;
    let nginx = debian::folder_of("nginx", "nginx")?.join("nginx");
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let answer_with = |text: &str| fs::write(folder.join("nginx.conf"), nginx_config(port, text));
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
    Ok(())
}

fn nginx_config(port: u16, answer: &str) -> String {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temp;"));
    let server = format!("server {{ listen 127.0.0.1:{port}; return 200 {answer}; }}");
    format!("pid nginx.pid; events {{}} http {{ access_log off; {} {server} }}", folders.concat())
}

fn get(port: u16) -> Result<String> {
    let (mut stream, mut response) =
        (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut response)?;
    Ok(response)
}
