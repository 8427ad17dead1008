//! Processes of the binary, and the directory that they work in.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tempfile::{NamedTempFile, TempDir};

use super::waiting::wait_until;

const BINARY: &str = env!("CARGO_BIN_EXE_tokenstorm");

/// A working directory. Runs go to `out` in it.
#[derive(Clone)]
pub struct Home(Arc<TempDir>);

impl Home {
    pub fn new() -> Self {
        Self(Arc::new(TempDir::new().unwrap()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces the file in one step, since a running process may be reading it.
    pub fn write(&self, name: &str, text: &str) {
        let draft = NamedTempFile::new_in(self.0.path()).unwrap();
        fs::write(&draft, text).unwrap();
        draft.persist(self.path(name)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        let text = fs::read_to_string(self.path(name));
        text.unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// The binary with these space-separated arguments, and none of our environment.
    fn command(&self, arguments: &str) -> Command {
        self.command_after("", arguments)
    }

    /// The same, in a process that a shell has prepared with `setup`.
    pub fn command_after(&self, setup: &str, arguments: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{setup}\nexec \"$0\" \"$@\""), BINARY]);
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command.env_clear().env("HOME", self.0.path()).stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        self.start(&mut self.command(arguments))
    }

    pub fn spawn_with(&self, variables: &[(&str, &str)], arguments: &str) -> Process {
        self.start(self.command(arguments).envs(variables.iter().copied()))
    }

    pub fn start(&self, command: &mut Command) -> Process {
        let logs = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout, stderr]: [File; 2] = logs.each_ref().map(|log| log.reopen().unwrap());
        let child = command.stdout(stdout).stderr(stderr).spawn().unwrap();
        let arguments = command.get_args().skip(3).map(|argument| argument.to_string_lossy());
        let arguments = arguments.collect::<Vec<_>>().join(" ");
        Process { child, arguments, logs, home: self.clone() }
    }

    pub fn run(&self, profile: &str, flags: &str) -> Process {
        self.write("profile.toml", profile);
        self.spawn(&format!("run profile.toml --out out {flags}"))
    }
}

/// Dropping it kills it, and shows what it printed if the test is failing.
pub struct Process {
    child: Child,
    arguments: String,
    logs: [NamedTempFile; 2],
    pub home: Home,
}

impl Process {
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.logs[0]).unwrap()).into()
    }

    pub fn output(&self) -> String {
        self.stdout() + &String::from_utf8_lossy(&fs::read(&self.logs[1]).unwrap())
    }

    /// Whether it has printed `text`, however that was wrapped.
    fn has_said(&self, text: &str) -> bool {
        self.output().split_whitespace().collect::<Vec<_>>().join(" ").contains(text)
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.has_said(text), "`{}` did not say {text:?}", self.arguments);
        self
    }

    #[track_caller]
    pub fn wait_to_say(&self, text: &str) {
        wait_until(&format!("`{}` says {text:?}", self.arguments), || self.has_said(text));
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "`{}` ended before {signal}", self.arguments);
        nix::sys::signal::kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.status();
    }

    /// Signals a coordinator that has requests in flight, and waits until it is draining them.
    #[track_caller]
    pub fn stop_with(&mut self, signal: Signal) {
        self.signal(signal);
        self.wait_to_say("A second Ctrl-C stops at once");
    }

    pub fn kill_its_workers(&self) {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let children =
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
        for child in children.collect::<String>().split_whitespace() {
            nix::sys::signal::kill(Pid::from_raw(child.parse().unwrap()), Signal::SIGKILL).unwrap();
        }
    }

    /// Waits for its end. A process that a signal ended has no status.
    #[track_caller]
    pub fn status(&mut self) -> Option<i32> {
        wait_until(&format!("`{}` ends", self.arguments), || !self.is_running());
        assert!(!self.output().contains("panicked"));
        self.child.wait().unwrap().code()
    }

    #[track_caller]
    pub fn exits(mut self, status: i32) -> Self {
        assert_eq!(self.status(), Some(status), "the exit status of `{}`", self.arguments);
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- tokenstorm {}\n{}", self.arguments, self.output());
        }
    }
}
