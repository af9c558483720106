//! A replica is this program run again, with the example API in place of the soak.

use std::error::Error;
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

const ROLE: &str = "CATRACA_SOAK_REPLICA";
const RESIDENT: &str = "Resident bytes: ";

pub(crate) struct Replica {
    pub(crate) address: SocketAddr,
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Replica {
    pub(crate) fn is_this_process() -> bool {
        std::env::var_os(ROLE).is_some()
    }

    /// Runs the API. Each line of input asks for the memory in use, and its end means that the soak is gone.
    pub(crate) fn serve() -> Result<(), Box<dyn Error>> {
        std::thread::spawn(|| {
            for _ in std::io::stdin().lines() {
                println!("{RESIDENT}{}", memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem));
            }
            std::process::exit(0);
        });
        crate::api::main()
    }

    pub(crate) fn start(redis: &str, policy: &Path) -> Result<Self, Box<dyn Error>> {
        let mut command = Command::new(std::env::current_exe()?);
        command.env(ROLE, "").args(["127.0.0.1:0", "--redis", redis, "--policy"]).arg(policy);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut output = BufReader::new(process.stdout.take().ok_or("no output")?).lines();
        let greeting = line_after(&mut output, "Listening on http://")?;
        let address = greeting.split(". ").next().unwrap_or_default().parse()?;
        Ok(Self { address, process, output })
    }

    pub(crate) fn resident_bytes(&mut self) -> Result<u64, Box<dyn Error>> {
        writeln!(self.process.stdin.as_mut().ok_or("no input")?)?;
        Ok(line_after(&mut self.output, RESIDENT)?.parse()?)
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        // Waiting closes its input first.
        _ = self.process.wait();
    }
}

fn line_after(output: &mut Lines<BufReader<ChildStdout>>, prefix: &str) -> Result<String, &'static str> {
    output
        .map_while(Result::ok)
        .find_map(|line| Some(line.strip_prefix(prefix)?.to_owned()))
        .ok_or("a replica has died")
}
