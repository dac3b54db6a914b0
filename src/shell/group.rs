//! Process groups that die with rowmake: an orphan could otherwise write over the outputs of the next run.
//!
//! Each is led by a small guardian, which kills the group if its input ends while a command runs. The group
//! exists before a command joins it, so there is no moment at which a command is unguarded.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use parking_lot::Mutex;
use rustix::process::{self, Pid};

/// One line says that a command starts, and the next that it has ended. The guardian outlasts a command's
/// `kill 0`, and the grace that a stopped command gets.
const GUARDIAN: &str =
    "trap '' HUP INT TERM TTIN TTOU; while read -r _; do read -r _ || kill -s KILL 0; done";

/// Kept between commands, since starting a guardian costs as much as a small command.
static IDLE: Mutex<Vec<Group>> = Mutex::new(Vec::new());

pub(super) struct Group {
    guardian: Child,
    /// The guardian's, if it could be made nicer than a command. A group is as nice as its least nice
    /// member, which is the only way to ask whether a command has left a process in it.
    niceness: Option<i32>,
}

impl Group {
    pub(super) fn empty() -> io::Result<Group> {
        let idle = IDLE.lock().pop();
        let mut group = idle.map_or_else(Group::new, Ok)?;
        group.tell_guardian();
        Ok(group)
    }

    fn tell_guardian(&mut self) {
        let _ = self.guardian.stdin.as_mut().map(|input| input.write_all(b"\n"));
    }

    fn new() -> io::Result<Group> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", GUARDIAN]).current_dir("/").env_clear().process_group(0);
        let guardian = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let nicer = process::getpriority_process(None).ok().map(|own| own + 1);
        let id = Some(Pid::from_child(&guardian));
        let niceness = nicer.filter(|nicer| process::setpriority_process(id, *nicer).is_ok());
        Ok(Group { guardian, niceness })
    }

    pub(super) fn id(&self) -> i32 {
        self.guardian.id() as i32
    }

    /// What a finished command has left running, such as a server, goes on unguarded.
    pub(super) fn give_back(mut self) {
        self.tell_guardian();
        let least_nice = process::getpriority_pgrp(Some(Pid::from_child(&self.guardian))).ok();
        if self.niceness.is_some_and(|own| least_nice == Some(own))
            && matches!(self.guardian.try_wait(), Ok(None))
        {
            IDLE.lock().push(self);
        }
    }
}

impl Drop for Group {
    /// Waiting ends the guardian's input.
    fn drop(&mut self) {
        let _ = self.guardian.wait();
    }
}
