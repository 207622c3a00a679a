//! A seccomp filter that refuses the system calls which would signal or limit certain processes.
//!
//! It is written by hand because seccompiler's own filters kill every 32-bit program.

use std::io;

use seccompiler::sock_filter;

/// What the filter protects. Seccomp sees only numbers, so in a nested PID namespace it also
/// protects whichever process has the same number there.
#[derive(Clone, Debug, Default)]
pub struct SignalTargets {
    /// What `kill` and its relatives may not name: ids of processes or threads, a negated id for
    /// a process group, or -1 for every process.
    pub no_signals: Vec<i32>,
    /// The ids whose resource limits may not be read or set.
    pub no_limits: Vec<i32>,
}

/// The numbers of one architecture's system calls.
struct Architecture {
    /// Its `AUDIT_ARCH_` value.
    id: u32,
    /// `kill`, `tkill`, `rt_sigqueueinfo` and `pidfd_open`, whose first argument is the target.
    signal_first: [u32; 4],
    /// `tgkill` and `rt_tgsigqueueinfo`, which name a process and then its thread.
    signal_thread: [u32; 2],
    prlimit: u32,
}

/// The machine's own architecture, and the 32-bit one that it can also run.
const ARCHITECTURES: &[Architecture] = &[
    #[cfg(target_arch = "x86_64")]
    Architecture {
        id: 0xC000_003E,
        signal_first: [62, 200, 129, 434],
        signal_thread: [234, 297],
        prlimit: 302,
    },
    #[cfg(target_arch = "x86_64")]
    Architecture {
        id: 0x4000_0003,
        signal_first: [37, 238, 178, 434],
        signal_thread: [270, 335],
        prlimit: 340,
    },
    #[cfg(target_arch = "aarch64")]
    Architecture {
        id: 0xC000_00B7,
        signal_first: [129, 130, 138, 434],
        signal_thread: [131, 240],
        prlimit: 261,
    },
    #[cfg(target_arch = "aarch64")]
    Architecture {
        id: 0x4000_0028,
        signal_first: [37, 238, 178, 434],
        signal_thread: [268, 363],
        prlimit: 369,
    },
];
pub(super) const KNOWS_ARCHITECTURE: bool = !ARCHITECTURES.is_empty();

/// Offsets in `struct seccomp_data`. An argument's offset is that of its low half.
const CALL_NUMBER: u32 = 0;
const ARCHITECTURE_ID: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;

/// Instructions of classic BPF.
const LOAD: u16 = 0x20;
const JUMP_IF_EQUAL: u16 = 0x15;
const RETURN: u16 = 0x06;

const ALLOW: u32 = 0x7FFF_0000;
const FAIL_WITH_EPERM: u32 = 0x0005_0001;

/// Puts the filter on the calling thread.
pub fn refuse_signals(targets: &SignalTargets) -> io::Result<()> {
    let mut program = vec![instruction(LOAD, ARCHITECTURE_ID)];
    for architecture in ARCHITECTURES {
        let check = check_call(architecture, targets)?;
        program.extend(if_equal(architecture.id, check)?);
    }
    program.push(instruction(RETURN, ALLOW));
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

fn check_call(
    architecture: &Architecture,
    targets: &SignalTargets,
) -> io::Result<Vec<sock_filter>> {
    let mut program = vec![instruction(LOAD, CALL_NUMBER)];
    for call in architecture.signal_first {
        let check = check_argument(FIRST_ARGUMENT, &targets.no_signals)?;
        program.extend(if_equal(call, check)?);
    }
    for call in architecture.signal_thread {
        let check = check_argument(SECOND_ARGUMENT, &targets.no_signals)?;
        program.extend(if_equal(call, check)?);
    }
    let check = check_argument(FIRST_ARGUMENT, &targets.no_limits)?;
    program.extend(if_equal(architecture.prlimit, check)?);
    program.push(instruction(RETURN, ALLOW));
    Ok(program)
}

/// Fails the call if the argument is one of `refused`, and otherwise allows it.
fn check_argument(offset: u32, refused: &[i32]) -> io::Result<Vec<sock_filter>> {
    let mut program = vec![instruction(LOAD, offset)];
    for id in refused {
        let fail = vec![instruction(RETURN, FAIL_WITH_EPERM)];
        program.extend(if_equal(id.cast_unsigned(), fail)?);
    }
    program.push(instruction(RETURN, ALLOW));
    Ok(program)
}

/// Runs `body`, which must return, if the loaded value is this one.
fn if_equal(value: u32, mut body: Vec<sock_filter>) -> io::Result<Vec<sock_filter>> {
    let jump = sock_filter {
        jf: body.len().try_into().map_err(io::Error::other)?,
        ..instruction(JUMP_IF_EQUAL, value)
    };
    body.insert(0, jump);
    Ok(body)
}

fn instruction(code: u16, value: u32) -> sock_filter {
    sock_filter {
        code,
        jt: 0,
        jf: 0,
        k: value,
    }
}
