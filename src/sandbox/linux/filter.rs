//! System calls that reach outside in spite of namespaces and Landlock.
//!
//! With `prlimit`, a process can make another of its user dump core, key and all. With an `ioctl`
//! it can type at the shell that started it. A VM socket belongs to no network namespace. The
//! library's own compiler is not used, since its filters kill every 32-bit program.

use seccompiler::sock_filter;

const X86_64: u32 = 0xC000_003E;
const X32: u32 = 0x4000_0000;
const I386: u32 = 0x4000_0003;
/// An audit architecture, and its numbers for `ioctl`, `prlimit64` and `socket`. All are little-endian.
const CALLS: [(u32, u32, u32, u32); 6] = [
    (X86_64, 16, 302, 41),
    (X86_64, X32 | 514, X32 | 302, X32 | 41),
    (I386, 54, 340, 359),
    (0xC000_00B7, 29, 261, 198), // aarch64
    (0x4000_0028, 54, 369, 281), // arm
    (0xC000_00F3, 29, 261, 198), // riscv64
];
const IO_URING_SETUP: u32 = 425;
const I386_SOCKETCALL: u32 = 102;
const SOCKETCALL_SOCKET: u32 = 1;
const AF_VSOCK: u32 = 40;
const TIOCSTI: u32 = 0x5412;
const TIOCLINUX: u32 = 0x541C;

/// Places in `seccomp_data`. Both arguments are 32-bit to the kernel, so their low halves suffice.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;

const ALLOW: u32 = 0x7FFF_0000;
const EPERM: u32 = 0x0005_0001;

pub fn install() -> Result<(), seccompiler::Error> {
    let for_one = |(_, ioctl, prlimit, _)| {
        let typing = [
            load(SECOND_ARGUMENT),
            skip(TIOCSTI, 1, 0),
            skip(TIOCLINUX, 0, 1),
            end(EPERM),
            end(ALLOW),
        ];
        let limiting = [load(FIRST_ARGUMENT), skip(0, 1, 0), end(EPERM), end(ALLOW)];
        [only_if(ioctl, &typing), only_if(prlimit, &limiting)].concat()
    };
    apply(for_one)
}

/// io_uring and `socketcall` can make a socket of a kind that a filter does not get to see.
pub fn install_for_fence() -> Result<(), seccompiler::Error> {
    let unless = |value| [load(FIRST_ARGUMENT), skip(value, 0, 1), end(EPERM), end(ALLOW)];
    apply(|(architecture, _, _, socket)| {
        let mut all = only_if(socket, &unless(AF_VSOCK));
        all.extend(only_if(IO_URING_SETUP | socket & X32, &[end(EPERM)]));
        if architecture == I386 {
            all.extend(only_if(I386_SOCKETCALL, &unless(SOCKETCALL_SOCKET)));
        }
        all
    })
}

/// `by_number` gives the tests of a call's number for one architecture.
fn apply(
    by_number: impl Fn((u32, u32, u32, u32)) -> Vec<sock_filter>,
) -> Result<(), seccompiler::Error> {
    let for_one = |calls: (u32, u32, u32, u32)| {
        let tests = [vec![load(NUMBER)], by_number(calls)].concat();
        [vec![load(ARCHITECTURE)], only_if(calls.0, &tests)].concat()
    };
    let program: Vec<sock_filter> =
        CALLS.into_iter().flat_map(for_one).chain([end(ALLOW)]).collect();
    seccompiler::apply_filter(&program)
}

fn only_if(value: u32, then: &[sock_filter]) -> Vec<sock_filter> {
    [&[skip(value, 0, u8::try_from(then.len()).unwrap_or(u8::MAX))], then].concat()
}

fn load(place: u32) -> sock_filter {
    sock_filter { code: 0x20, jt: 0, jf: 0, k: place }
}

fn skip(value: u32, if_equal: u8, otherwise: u8) -> sock_filter {
    sock_filter { code: 0x15, jt: if_equal, jf: otherwise, k: value }
}

fn end(verdict: u32) -> sock_filter {
    sock_filter { code: 0x06, jt: 0, jf: 0, k: verdict }
}
