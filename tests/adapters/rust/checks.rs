//! The crate against the real command. `test_rust.py` sets up the project, and runs these.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use pipeyard::{Cancel, Code, Error, Output, Yard};

const FLAGS: [&str; 6] = [
    "--help",
    "-h",
    "--",
    "-",
    "--file=/no/such",
    "a=b\n--json 'é' $HOME",
];

fn project() -> PathBuf {
    env::var_os("PROJECT").expect("run through pytest").into()
}

fn yard() -> Yard {
    Yard::new().dir(project())
}

fn code_of(result: Result<Output, Error>) -> Code {
    match result {
        Err(Error::Fault { code, .. }) => code,
        other => panic!("{other:?}"),
    }
}

fn wait_for(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(30));
        thread::sleep(Duration::from_millis(20));
    }
}

/// Whether the process runs whose id is in this file.
fn runs(file: &Path) -> bool {
    let pid = fs::read_to_string(file).unwrap_or_default();
    let mut ps = Command::new("ps");
    ps.args(["-o", "stat=", "-p", pid.trim()])
        .stderr(Stdio::null());
    !matches!(ps.output().unwrap().stdout.trim_ascii(), [] | [b'Z', ..])
}

/// A `pipeyard` that writes down its id, and the files for that and for its node's.
fn watched(name: &str) -> (Yard, PathBuf, PathBuf) {
    let [sidecar, node] = ["sidecar", "node"].map(|who| project().join(format!("{name}-{who}")));
    let yard = yard().program(project().join("watched"));
    (
        yard.env("SIDECAR", &sidecar).env("NODE", &node),
        sidecar,
        node,
    )
}

#[test]
fn a_pipe_gives_its_bytes_exactly() {
    for input in [&b"no newline"[..], b"\xff\x00\r\n", b""] {
        assert_eq!(yard().run("copy", input).call().unwrap().bytes, input);
    }
}

#[test]
fn nodes_can_come_with_the_call() {
    let sorted = yard().run_nodes(r#"[{"cmd": "sort"}]"#, "b\na\n").call();
    assert_eq!(sorted.unwrap().text(), "a\nb\n");
}

#[test]
fn a_large_input_does_not_deadlock() {
    let input = "a line of text\n".repeat(2_000_000);
    assert!(yard().run("copy", &*input).call().unwrap().text() == input);
    assert_eq!(code_of(yard().run("absent", input).call()), Code::NotFound);
}

#[test]
fn no_text_is_taken_for_a_flag() {
    for text in FLAGS {
        let said = yard().run("say", "x").var("WORD", text).call();
        assert_eq!(said.unwrap().text(), text);
        assert_eq!(code_of(yard().run(text, "x").call()), Code::NotFound);
        let handed = yard().handoff(text).task(text).focus(text).call();
        assert!(handed.unwrap().text().ends_with(text));
        let code = code_of(yard().expand(text).call());
        assert!([Code::NotFound, Code::InvalidArgument].contains(&code));
    }
}

#[test]
fn a_name_cannot_spill_into_its_value() {
    let call = yard().run("say", "x").var("WORD=a", "b");
    assert_eq!(code_of(call.call()), Code::InvalidArgument);
}

#[test]
fn a_handoff_is_short_and_expands_to_its_original() {
    let line = |n| {
        format!(
            "step {n} {}\n",
            if n == 700 { "ERROR no disk" } else { "ok" }
        )
    };
    let log: String = (1..=2000).map(line).collect();
    let handoff = yard().handoff(&*log).from("builder").to("fixer");
    let handed = handoff.budget(900).call().unwrap();
    assert!(handed.text().contains("no disk") && handed.bytes.len() < 1200);
    let reference = handed.reference().unwrap();
    assert_eq!(yard().expand(&reference).call().unwrap().text(), log);
    let part = yard().expand(&reference).lines(3..=3).call().unwrap();
    assert!(part.text().contains("step 3 ok") && !part.text().contains("step 4"));
    let found = yard().expand(&reference).search("no disk").call().unwrap();
    assert!(found.text().contains("step 700") && found.bytes.len() < 500);
}

#[test]
fn a_text_that_only_mentions_a_reference_has_none() {
    let handed = yard().handoff("See `pipeyard expand 0123456789ab`.").call();
    assert_eq!(handed.unwrap().reference(), None);
}

#[test]
fn a_handoff_reaches_a_session() {
    let handoff = || yard().handoff("the findings").to("reader");
    let receipt = handoff().deliver().call().unwrap();
    assert!(receipt.text().contains(r#""status":"delivered""#));
    assert!(!handoff().wait().call().unwrap().bytes.is_empty());
}

#[test]
fn a_request_id_replays_or_conflicts() {
    let run = |input| yard().run("pid", input).request_id("--once").call();
    assert_eq!(run("x").unwrap().bytes, run("x").unwrap().bytes);
    assert_eq!(code_of(run("y")), Code::RequestIdConflict);
}

#[test]
fn a_nodes_own_words_do_not_change_the_code() {
    let failed = yard().run("fail", "x").call();
    assert!(failed.as_ref().unwrap_err().to_string().contains("made up"));
    assert_eq!(code_of(failed), Code::NodeFailed);
}

#[test]
fn a_missing_or_silent_program_has_its_own_error() {
    let with = |program| yard().program(program).run("copy", "x").call();
    assert!(matches!(with("/no/pipeyard"), Err(Error::Io(_))));
    assert!(matches!(with("false"), Err(Error::Exited { .. })));
}

#[test]
fn a_timeout_leaves_no_process() {
    let (yard, sidecar, node) = watched("timeout");
    yard.run("copy", "warm").call().unwrap();
    let late = yard.run("hang", "x").timeout(Duration::from_secs(3)).call();
    assert!(matches!(late, Err(Error::Timeout(_))), "{late:?}");
    assert!(node.exists() && !runs(&sidecar));
    wait_for(|| !runs(&node));
}

#[test]
fn a_cancel_leaves_no_process() {
    let ((yard, sidecar, node), cancel) = (watched("cancel"), Cancel::new());
    let call = yard.run("hang", "x").request_id("hang").cancel_on(&cancel);
    let calling = thread::spawn(|| call.call());
    wait_for(|| runs(&node));
    cancel.cancel();
    assert!(matches!(calling.join().unwrap(), Err(Error::Cancelled)));
    assert!(!runs(&sidecar));
    wait_for(|| !runs(&node));
}

#[test]
fn a_call_that_is_cancelled_beforehand_starts_nothing() {
    let ((yard, sidecar, _), cancel) = (watched("early"), Cancel::new());
    cancel.cancel();
    let result = yard.run("copy", "x").cancel_on(&cancel).call();
    assert!(matches!(result, Err(Error::Cancelled)) && !sidecar.exists());
}

#[test]
fn a_sidecar_that_heeds_nothing_is_killed() {
    let (yard, sidecar, _) = watched("deaf");
    let call = yard
        .program(project().join("deaf"))
        .run("copy", vec![0; 1 << 20]);
    let late = call.timeout(Duration::from_secs(1)).call();
    assert!(matches!(late, Err(Error::Timeout(_))));
    assert!(sidecar.exists() && !runs(&sidecar));
}
