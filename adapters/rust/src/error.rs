//! Why a call failed.

use std::process::ExitStatus;
use std::{fmt, io};

/// Why a call failed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The command could not be started, or its output could not be read.
    Io(io::Error),
    /// The time was up, for the call or for one of its nodes.
    Timeout(String),
    /// Its [`Cancel`](crate::Cancel) was used.
    Cancelled,
    /// Pipeyard refused the request, or the work failed.
    Fault {
        /// What a program can go by.
        code: Code,
        /// The cause and the fix, for people.
        message: String,
    },
    /// The command ended with no error code, as when it is killed.
    Exited {
        /// How it ended.
        status: ExitStatus,
        /// What it said.
        stderr: String,
    },
}

/// Pipeyard's error codes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Code {
    /// A profile or the owner forbids it.
    Denied,
    /// The request makes no sense.
    InvalidArgument,
    /// The config cannot be used.
    InvalidConfig,
    /// A node of the pipe failed.
    NodeFailed,
    /// There is no such pipe, session or reference.
    NotFound,
    /// It may have run. Check its effect before you repeat it.
    OutcomeUnknown,
    /// The request ID was used with other arguments.
    RequestIdConflict,
    /// Any other, as the manual spells it.
    Other(String),
}

impl Error {
    /// The command ends with `pipeyard: CODE: message`, perhaps after warnings and over several lines.
    pub(crate) fn from_exit(status: ExitStatus, stderr: String) -> Self {
        let is_code = |word: &str| word.bytes().all(|b| b.is_ascii_uppercase() || b == b'_');
        let lines = format!("\n{stderr}");
        let found = lines.match_indices("\npipeyard: ").find_map(|(at, lead)| {
            let (code, message) = lines[at + lead.len()..].split_once(": ")?;
            is_code(code).then(|| (code, message.trim_end().to_owned()))
        });
        let Some((name, message)) = found else {
            return Self::Exited { status, stderr };
        };
        let code = match name {
            "DEADLINE" | "WAIT_TIMEOUT" => return Self::Timeout(message),
            "DENIED" => Code::Denied,
            "INVALID_ARGUMENT" => Code::InvalidArgument,
            "INVALID_CONFIG" => Code::InvalidConfig,
            "NODE_FAILED" => Code::NodeFailed,
            "NOT_FOUND" => Code::NotFound,
            "OUTCOME_UNKNOWN" => Code::OutcomeUnknown,
            "REQUEST_ID_CONFLICT" => Code::RequestIdConflict,
            other => Code::Other(other.to_owned()),
        };
        Self::Fault { code, message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => write!(f, "Cannot run pipeyard: {error}"),
            Self::Timeout(message) | Self::Fault { message, .. } => f.write_str(message),
            Self::Cancelled => f.write_str("The call was cancelled."),
            Self::Exited { status, stderr } => write!(f, "pipeyard ended with {status}. {stderr}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
