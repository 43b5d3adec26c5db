//! Helper programs for what a POSIX shell cannot do. Scripts run them as `$TOOL NAME ARGUMENT…`.

#[cfg(target_os = "linux")]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;

pub const ARG: &str = "__program";

pub fn main(args: &[String]) {
    match args[0].as_str() {
        "notify" => notify(&std::env::var("NOTIFY_SOCKET").unwrap(), &args[1..].join("\n")),
        "detach" => {
            upkeep_os::daemon::spawn_detached(Command::new("sh").args(["-c", &args[1]])).unwrap()
        }
        other => panic!("no program {other}"),
    }
}

pub fn notify(address: &str, message: &str) {
    #[cfg(target_os = "linux")]
    let address = SocketAddr::from_abstract_name(&address[1..]).unwrap();
    #[cfg(not(target_os = "linux"))]
    let address = SocketAddr::from_pathname(address).unwrap();
    UnixDatagram::unbound().unwrap().send_to_addr(message.as_bytes(), &address).unwrap();
}
