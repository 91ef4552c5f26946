//! One run of the command, which has ended and been reaped by the time that it returns.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::{Error, Output};

const POLL: Duration = Duration::from_millis(10);
/// The command keeps the timeout itself, and its error says more, so it goes first.
const LEEWAY: Duration = Duration::from_millis(250);
/// For the command to withdraw its request, before it is killed.
const GRACE: Duration = Duration::from_secs(1);
const SIGINT: c_int = 2;
const SIG_DFL: usize = 0;

extern "C" {
    fn kill(pid: c_int, signal: c_int) -> c_int;
    fn signal(signal: c_int, handler: usize) -> usize;
}

/// Ends calls from another thread. Its clones are the same switch, which stays on.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// One that has not been used.
    pub fn new() -> Self {
        Self::default()
    }

    /// End the calls that have it, now or later.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Sidecar(Child);

impl Drop for Sidecar {
    fn drop(&mut self) {
        let (child, began) = (&mut self.0, Instant::now());
        if let Ok(None) = child.try_wait() {
            // SAFETY: this takes no pointers, and the child is not reaped, so the pid is still its own.
            unsafe { kill(child.id() as c_int, SIGINT) };
            while began.elapsed() < GRACE && matches!(child.try_wait(), Ok(None)) {
                thread::sleep(POLL);
            }
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

pub(crate) fn run(
    mut command: Command,
    input: Vec<u8>,
    timeout: Option<Duration>,
    cancel: &Cancel,
) -> Result<Output, Error> {
    let began = Instant::now();
    let may_go_on = || match timeout {
        _ if cancel.0.load(Ordering::Relaxed) => Err(Error::Cancelled),
        Some(limit) if began.elapsed() > limit + LEEWAY => {
            Err(Error::Timeout(format!("No result came within {limit:?}.")))
        }
        _ => Ok(()),
    };
    let collect = |stream: Receiver<io::Result<Vec<u8>>>| loop {
        match stream.recv_timeout(POLL) {
            Err(RecvTimeoutError::Timeout) => may_go_on()?,
            read => return Ok::<_, Error>(read.map_err(io::Error::other)??),
        }
    };

    may_go_on()?;
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    // A job in the background ignores SIGINT, and so would its sidecar, whose work would then go on.
    // SAFETY: `signal` may be called between fork and exec.
    unsafe {
        command.pre_exec(|| {
            signal(SIGINT, SIG_DFL);
            Ok(())
        })
    };
    let mut sidecar = Sidecar(command.spawn()?);
    let child = &mut sidecar.0;
    // Each stream has a thread, so that none can fill up and block the others.
    let mut stdin = child.stdin.take().expect("it is piped");
    // A command that fails need not read its input, and its own error says why.
    thread::Builder::new().spawn(move || stdin.write_all(&input))?;
    let stdout = read_to_end(child.stdout.take().expect("it is piped"))?;
    let stderr = read_to_end(child.stderr.take().expect("it is piped"))?;

    let bytes = collect(stdout)?;
    let notices = String::from_utf8_lossy(&collect(stderr)?).into_owned();
    loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(Output { bytes, notices }),
            Some(status) => return Err(Error::from_exit(status, notices)),
            None => may_go_on()?,
        }
        thread::sleep(POLL / 10); // it has closed its streams, so it is about to end
    }
}

fn read_to_end(
    mut stream: impl Read + Send + 'static,
) -> io::Result<Receiver<io::Result<Vec<u8>>>> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        let _ = sender.send(stream.read_to_end(&mut bytes).map(|_| bytes));
    })?;
    Ok(receiver)
}
