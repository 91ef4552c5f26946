//! Pipeyard's pipes, handoffs and `expand`. Each call runs the `pipeyard` command once, and blocks.

#![warn(missing_docs)]

mod error;
mod sidecar;

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use error::{Code, Error};
pub use sidecar::Cancel;

/// How to run `pipeyard`. Threads may share one.
#[derive(Clone, Debug, Default)]
pub struct Yard {
    program: Option<PathBuf>,
    dir: Option<PathBuf>,
    env: Vec<(OsString, OsString)>,
}

impl Yard {
    /// The `pipeyard` on `PATH`, in this process's folder and environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Use the `pipeyard` at this path.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// Work in this folder, and so with its `pipes.json`.
    pub fn dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.dir = Some(path.into());
        self
    }

    /// Set a variable, such as `PIPE_CONFIG_PATH` or `PIPEYARD_AS`.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Run a named pipe.
    pub fn run(&self, pipe: &str, input: impl Into<Vec<u8>>) -> Call<Pipe> {
        Call::new(self, &["run", "--raw"], Some(pipe), input.into())
    }

    /// Run a pipe that is given as a JSON list of nodes.
    pub fn run_nodes(&self, nodes: &str, input: impl Into<Vec<u8>>) -> Call<Pipe> {
        Call::new(self, &["run-dynamic", "--raw"], Some(nodes), input.into())
    }

    /// Shorten one agent's text for the next.
    pub fn handoff(&self, text: impl Into<Vec<u8>>) -> Call<Handoff> {
        Call::new(self, &["handoff", "--raw"], None, text.into())
    }

    /// Read the original of a shortened text.
    pub fn expand(&self, reference: &str) -> Call<Expand> {
        Call::new(self, &["expand"], Some(reference), Vec::new())
    }
}

/// Marks the [`Call`] of a pipe.
pub enum Pipe {}
/// Marks the [`Call`] of a handoff.
pub enum Handoff {}
/// Marks the [`Call`] of `expand`.
pub enum Expand {}

/// A request that has yet to be made.
#[must_use = "nothing runs until `call`"]
pub struct Call<Kind> {
    command: Command,
    subject: Option<String>,
    input: Vec<u8>,
    timeout: Option<Duration>,
    cancel: Cancel,
    mistake: Option<String>,
    kind: PhantomData<Kind>,
}

impl<Kind> Call<Kind> {
    fn new(yard: &Yard, words: &[&str], subject: Option<&str>, input: Vec<u8>) -> Self {
        let program = yard.program.as_deref();
        let mut command = Command::new(program.map_or(OsStr::new("pipeyard"), AsRef::as_ref));
        command.args(words).envs(yard.env.iter().cloned());
        if let Some(dir) = &yard.dir {
            command.current_dir(dir);
        }
        Self {
            command,
            subject: subject.map(str::to_owned),
            input,
            timeout: None,
            cancel: Cancel::new(),
            mistake: None,
            kind: PhantomData,
        }
    }

    /// A value is joined to its flag, so that it is never taken for one.
    fn option(mut self, flag: &str, value: impl std::fmt::Display) -> Self {
        self.command.arg(format!("--{flag}={value}"));
        self
    }

    fn switch(mut self, flag: &str) -> Self {
        self.command.arg(format!("--{flag}"));
        self
    }

    /// Give up after this long, start-up included.
    pub fn timeout(mut self, limit: Duration) -> Self {
        let seconds = limit.as_secs_f64().clamp(1e-3, 1e8); // what the command accepts
        self.timeout = Some(Duration::from_secs_f64(seconds));
        self.option("timeout", seconds)
    }

    /// Give up when this is cancelled.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancel = cancel.clone();
        self
    }

    /// Make the request, and wait for its end.
    pub fn call(mut self) -> Result<Output, Error> {
        if let Some(message) = self.mistake {
            let code = Code::InvalidArgument;
            return Err(Error::Fault { code, message });
        }
        self.command.arg("--").args(self.subject);
        sidecar::run(self.command, self.input, self.timeout, &self.cancel)
    }
}

impl Call<Pipe> {
    /// Set one of the pipe's variables.
    pub fn var(mut self, name: &str, value: &str) -> Self {
        if name.is_empty() || name.contains('=') {
            self.mistake = Some(format!("{name:?} cannot be the name of a variable."));
        }
        self.option("var", format_args!("{name}={value}"))
    }

    /// Run at most once: the same ID replays the outcome.
    pub fn request_id(self, id: &str) -> Self {
        self.option("request-id", id)
    }
}

impl Call<Handoff> {
    /// Who wrote the text. If that is a session and the text is empty, its answer is handed on.
    pub fn from(self, sender: &str) -> Self {
        self.option("from", sender)
    }

    /// Whom it is for.
    pub fn to(self, receiver: &str) -> Self {
        self.option("to", receiver)
    }

    /// The receiver's instruction.
    pub fn task(self, task: &str) -> Self {
        self.option("task", task)
    }

    /// Keep above all what bears on this.
    pub fn focus(self, focus: &str) -> Self {
        self.option("focus", focus)
    }

    /// Shorten it to this many characters.
    pub fn budget(self, characters: usize) -> Self {
        self.option("budget", characters)
    }

    /// Use this pipe, whatever the mappings say.
    pub fn pipe(self, name: &str) -> Self {
        self.option("pipe", name)
    }

    /// Send it to the receiver, a session or a FIFO. The output is then a receipt in JSON.
    pub fn deliver(self) -> Self {
        self.switch("deliver")
    }

    /// Send it to the receiving session. The output is then that session's answer.
    pub fn wait(self) -> Self {
        self.switch("wait")
    }

    /// Hand over at most once: the same ID replays the outcome.
    pub fn request_id(self, id: &str) -> Self {
        self.option("request-id", id)
    }
}

impl Call<Expand> {
    /// Only these lines, counted from 1.
    pub fn lines(self, lines: std::ops::RangeInclusive<usize>) -> Self {
        self.option("lines", format_args!("{}-{}", lines.start(), lines.end()))
    }

    /// Only the lines that hold this text, with their neighbours.
    pub fn search(self, text: &str) -> Self {
        self.option("search", text)
    }

    /// Only the value at this JSON pointer.
    pub fn pointer(self, pointer: &str) -> Self {
        self.option("pointer", pointer)
    }
}

/// What a call gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The result, exactly.
    pub bytes: Vec<u8>,
    /// What Pipeyard said beside it, such as warnings.
    pub notices: String,
}

impl Output {
    /// The result as text. Bytes that are not UTF-8 become U+FFFD.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    /// What [`Yard::expand`] takes, if the text was shortened. It stands in the bracketed lines at the top.
    pub fn reference(&self) -> Option<String> {
        let text = self.text();
        let mut heading = text.lines().take_while(|line| line.starts_with('['));
        let (_, rest) = heading.find_map(|line| line.split_once("`pipeyard expand "))?;
        rest.split(['`', ' ']).next().map(str::to_owned)
    }
}
