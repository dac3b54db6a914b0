//! The names of private databases. Each says which process made it and when, and ends in a checksum, so that
//! what a dead run left can be told from a live run's and from anything of the user's.

use std::{
    fs,
    io::Error,
    sync::LazyLock,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use crate::cache::{Digest, now_ms};

/// Another machine's processes cannot be seen, so its databases count as abandoned only at this age.
const FOREIGN_LIFE_SECONDS: u64 = 24 * 3600;

/// Differs wherever process ids do: between machines, boots and containers.
static MACHINE: LazyLock<u64> = LazyLock::new(|| {
    let mut host = [0u8; 256];
    // SAFETY: it writes no more than the length that it is given.
    unsafe { libc::gethostname(host.as_mut_ptr().cast(), host.len()) };
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let processes = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    Digest::of_parts([&host[..], &boot, processes.as_os_str().as_encoded_bytes()]).short() >> 32
});

fn spell(machine: u64, process: u64, seconds: u64, number: u64) -> String {
    let stem = format!("rowmake_{machine:x}_{process:x}_{seconds:x}_{number:x}");
    format!("{stem}_{:06x}", Digest::of(&stem).short() >> 40)
}

pub fn fresh() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    spell(*MACHINE, std::process::id().into(), now_ms() / 1000, COUNT.fetch_add(1, Relaxed).into())
}

/// The machine, process and time in a private name, which may have a schema's name after it.
fn maker(name: &str) -> Option<[u64; 3]> {
    let mut numbers =
        name.strip_prefix("rowmake_")?.split('_').map(|part| u64::from_str_radix(part, 16).ok());
    let [machine, process, seconds, number] = [(); 4].map(|()| numbers.next().flatten());
    let rest = name.strip_prefix(&spell(machine?, process?, seconds?, number?))?;
    (rest.is_empty() || rest.starts_with('_')).then_some([machine?, process?, seconds?])
}

pub fn is_abandoned(name: &str) -> bool {
    maker(name).is_some_and(|[machine, process, seconds]| match machine == *MACHINE {
        // SAFETY: signal 0 is never delivered; it only asks whether the process exists.
        true => {
            (unsafe { libc::kill(process as i32, 0) }) != 0
                && Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
        }
        false => now_ms() / 1000 > seconds.saturating_add(FOREIGN_LIFE_SECONDS),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dead_runs_names_are_abandoned() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let (now, elsewhere) = (now_ms() / 1000, *MACHINE ^ 1);
        let dead = spell(*MACHINE, child.id().into(), now, 0);
        for name in [&dead, &format!("{dead}_shop"), &spell(elsewhere, 1, now - 2 * FOREIGN_LIFE_SECONDS, 0)]
        {
            assert!(is_abandoned(name), "{name}");
        }
        let lookalike = "rowmake_1_2_3_4_abcdef";
        for name in [&fresh(), &spell(elsewhere, 1, now, 0), &format!("{dead}0"), lookalike, "rowmake_notes"]
        {
            assert!(!is_abandoned(name), "{name}");
        }
    }
}
