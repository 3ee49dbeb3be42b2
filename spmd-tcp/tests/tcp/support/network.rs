//! Hosts on one switch, each a network namespace.
//!
//! A namespace has no name. It is held by a process that ends with its standard input, so none
//! outlives the test, however that ends.

use std::io::Read;
use std::process::{Child, Command, Stdio};

pub(crate) struct Network {
    pub(crate) switch: Host,
    pub(crate) hosts: Vec<Host>,
}

pub(crate) struct Host(Child);

impl Network {
    /// Host `i` has the device `eth0` with [`address`]`(i)`, and the switch's end of it is `port{i}`.
    pub(crate) fn new(hosts: usize) -> Self {
        let (switch, hosts) = (Host::new(), Vec::from_iter((0..hosts).map(|_| Host::new())));
        switch.run("ip link add switch up type bridge");
        for (i, host) in hosts.iter().enumerate() {
            switch.run(&format!(
                "ip link add port{i} type veth peer name eth0 netns {}
                 ip link set port{i} master switch up",
                host.0.id()
            ));
            host.run(&format!(
                "ip address add {}/24 dev eth0
                 ip address add {}/64 dev eth0 nodad
                 ip link set eth0 up
                 ip link set lo up",
                address(i),
                address_v6(i)
            ));
        }
        Self { switch, hosts }
    }
}

impl Host {
    /// A command that runs its arguments on this host.
    pub(crate) fn prefix(&self) -> Vec<String> {
        vec!["nsenter".into(), format!("--net=/proc/{}/ns/net", self.0.id())]
    }

    /// Returns what the script prints.
    pub(crate) fn run(&self, script: &str) -> String {
        let prefix = self.prefix();
        let output = Command::new(&prefix[0]).args([&prefix[1], "sh", "-ec", script]).output();
        let output = output.expect("nsenter is missing");
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Applies an nftables rule to the packets that come in.
    pub(crate) fn filter(&self, rule: &str) {
        self.run(&format!(
            "nft add table inet test
             nft add chain inet test input '{{ type filter hook input priority 0; }}'
             nft add rule inet test input '{rule}'"
        ));
    }

    fn new() -> Self {
        let holder = Command::new("unshare")
            .args(["--net", "sh", "-c", "echo; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut host = Self(holder.expect("unshare is missing"));
        // Until it has printed, it may still be in the machine's own namespace.
        let entered = host.0.stdout.as_mut().unwrap().read_exact(&mut [0]);
        entered.expect("making a network namespace needs root");
        host
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// From the ranges that are set aside for documentation.
pub(crate) fn address(host: usize) -> String {
    format!("192.0.2.{}", host + 1)
}

pub(crate) fn address_v6(host: usize) -> String {
    format!("2001:db8::{}", host + 1)
}
